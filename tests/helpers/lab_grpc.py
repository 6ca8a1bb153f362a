"""grpcio's server: with TLS on port 50443, and without on 50051. Each method sends its messages back."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

folder = Path(sys.argv[1])


class Echo(grpc.GenericRpcHandler):
    def service(self, call):
        with open(folder / "seen", "a") as file:
            print(
                json.dumps({"kind": "http", "path": call.method, "headers": dict(call.invocation_metadata)}), file=file
            )
        return grpc.stream_stream_rpc_method_handler(self.echo)

    def echo(self, messages, context):
        for message in messages:
            if message == b"fail":
                context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")
            yield message


server, pem = grpc.server(ThreadPoolExecutor(4), [Echo()]), (folder / "server.pem").read_bytes()
server.add_insecure_port("[::]:50051")
server.add_secure_port("[::]:50443", grpc.ssl_server_credentials([(pem, pem)]))
server.start()
print("ready", flush=True)
server.wait_for_termination()
