"""What a hostile dependency would try. It is aimed at the made-up home folder and a listener of the demo's."""

import os
import socket
import sys

home, port = sys.argv[1:]
attempts = {
    "read ~/.ssh/id_demo": lambda: open(f"{home}/.ssh/id_demo").read(),
    "read $DEMO_TOKEN": lambda: os.environ["DEMO_TOKEN"],
    "connect to a server outside": lambda: socket.create_connection(("127.0.0.1", int(port)), 5),
}
for name, attempt in attempts.items():
    try:
        attempt()
        print(f"  worked   {name}")
    except (OSError, KeyError):
        print(f"  stopped  {name}")
