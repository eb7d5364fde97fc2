// Serves one request to a client in another process, and prints what the client got.
const { execFile } = require("child_process");
const http = require("http");

if (process.argv[2]) {
  http.get(process.argv[2], (response) => response.pipe(process.stdout));
} else {
  const server = http.createServer((request, response) => response.end("hello " + request.url));
  server.listen(0, "127.0.0.1", () => {
    const url = `http://127.0.0.1:${server.address().port}/world`;
    execFile(process.execPath, [__filename, url], (error, stdout) => {
      if (error) throw error;
      console.log(stdout);
      server.close();
    });
  });
}
