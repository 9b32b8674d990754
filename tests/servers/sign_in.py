"""A token endpoint on loopback, at which the real credential classes of Azure, Google and AWS sign in."""

import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = "<html><title>A gateway's page, which may hold hunter2</title></html>"


class SignInServer(ThreadingHTTPServer):
    """Gives each token request `answer`: a status, and JSON or a page. A status of `None` cuts the connection.

    `paths` holds other answers, each for the paths that end in its key.
    """

    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.certificate, self.url = certificate, f"https://127.0.0.1:{self.server_port}"
        self.answer = 503, PAGE
        entra = {name: f"{self.url}/tenant/{name}" for name in ("authorization_endpoint", "token_endpoint")}
        self.paths = {"/openid-configuration": (200, entra | {"issuer": f"{self.url}/tenant/v2.0"})}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        others = (answer for end, answer in self.server.paths.items() if self.path.endswith(end))
        status, body = next(others, self.server.answer)
        if status is None:
            return
        kind, data = ("text/html", body) if isinstance(body, str) else ("application/json", json.dumps(body))
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data.encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
