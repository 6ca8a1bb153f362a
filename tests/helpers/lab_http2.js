// Node's HTTP/2 server: with TLS on port 9443, where it also takes HTTP/1, and without on 9080.
const fs = require("fs"), http2 = require("http2"), folder = process.argv[2];
const note = (facts) => fs.appendFileSync(`${folder}/seen`, JSON.stringify(facts) + "\n");

function serve(request, response) {
  const { url, headers, httpVersion } = request;
  note({ kind: "http", path: url, headers, version: httpVersion });
  if (url == "/echo") return request.pipe(response);
  if (url == "/large") return response.end(Buffer.alloc(6 << 20));
  if (url == "/rejects") response.statusCode = 403;
  if (url == "/events") {
    response.on("close", () => note({ kind: "cancelled" }));
    return response.write("first\n");
  }
  if (url == "/leaves") {
    request.stream.session.close();
    response.write("before\n");
    return setTimeout(() => response.end("after\n"), 200);
  }
  if (url == "/breaks") return response.write("part", () => setTimeout(() => request.stream.destroy(new Error()), 100));
  request.resume().on("end", () => response.end("hello\n"));
}

const pem = fs.readFileSync(`${folder}/server.pem`), settings = { maxConcurrentStreams: 10 };
http2.createSecureServer({ key: pem, cert: pem, allowHTTP1: true, settings, maxSessionMemory: 999 }, serve).listen(9443, () => {
  http2.createServer({ settings }, serve).listen(9080, () => console.log("ready"));
});
