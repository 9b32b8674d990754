"""An HTTP proxy on loopback that serves a server under a path, and fails on request."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    """`faults` holds the answers to the next POST requests, and `get_faults` those to the next GET requests.

    Each is a status, a status with a body, or `None` to cut the connection.
    """

    def __init__(self, port, prefix=""):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.prefix, self.faults, self.get_faults = port, prefix, [], []
        self.url = f"http://127.0.0.1:{self.server_port}{prefix}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body, proxy = self.rfile.read(int(self.headers.get("content-length", 0))), self.server
        status, data = 404, b"{}"
        if faults := proxy.faults if self.command == "POST" else proxy.get_faults:
            status, data = fault if isinstance(fault := faults.pop(), tuple) else (fault, data)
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
