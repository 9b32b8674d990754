"""An HTTP proxy on loopback that serves a server under a path, and fails on request."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    """`faults` holds the statuses of the next POST requests. `None` cuts the connection."""

    def __init__(self, port, prefix=""):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.prefix, self.faults = port, prefix, []
        self.url = f"http://127.0.0.1:{self.server_port}{prefix}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body, proxy = self.rfile.read(int(self.headers.get("content-length", 0))), self.server
        status, data = 404, b"{}"
        if self.command == "POST" and proxy.faults:
            status = proxy.faults.pop()
        elif self.path.startswith(proxy.prefix):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream)) as upstream:
                upstream.request(self.command, self.path.removeprefix(proxy.prefix), body, dict(self.headers))
                response = upstream.getresponse()
                status, data = response.status, response.read()
        if status is not None:
            self.send_response(status)
            self.send_header("content-length", len(data))
            self.end_headers()
            self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass
