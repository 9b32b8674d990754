"""A gateway in front of the Cosmos DB stand-in, which adds what that lacks: stale replicas, other accounts, faults."""

import contextlib
import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "x-ms-session-token"


class Gateway(ThreadingHTTPServer):
    """At Session, a query gets the answer it got before, unless its session token is newer than that answer."""

    request_queue_size = 64

    def __init__(self, cosmos):
        super().__init__(("127.0.0.1", 0), Handler)
        self.cosmos, self.lock = cosmos, threading.Lock()
        self.level, self.write_regions, self.read_regions = "Session", 1, 1
        self.fault = None
        self.loses_answer = lambda method, body: False
        self.writes, self.answers = 0, {}

    def new_url(self):
        return self.cosmos.new_url().replace(f":{self.cosmos.port}/", f":{self.server_port}/")

    def answer(self, method, path, headers, body):
        if self.fault and (fault := self.fault(method, path)):
            status, sub_status = fault
            message = json.dumps({"message": f"Refused {headers['authorization']}"}).encode()
            return status, {"x-ms-substatus": sub_status, "x-ms-retry-after-ms": 20}, message
        is_query = "query" in headers.get("content-type", "")
        with self.lock:
            as_of, stale = self.answers.get((path, body), (-1, None))
            if is_query and self.level == "Session" and int(headers.get(TOKEN, "").rpartition("#")[2] or 0) <= as_of:
                return stale
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.cosmos.port)) as upstream:
                upstream.request(method, path, body, dict(headers))
                response = upstream.getresponse()
                extra = {name: value for name, value in response.getheaders() if name.startswith("x-ms-")}
                status, data = response.status, response.read()
            if is_query:
                self.answers[path, body] = self.writes, (status, extra, data)
            elif method != "GET" and "/docs" in path and status < 300:
                self.writes += 1
                extra[TOKEN] = f"0:1#{self.writes}"
        if headers.get("prefer") == "return=minimal" and not is_query and status < 300:
            data = b""
        return status, extra, self.account(data) if not path.strip("/") else data

    def account(self, data):
        def regions(count):
            endpoint = f"http://127.0.0.1:{self.server_port}/"
            return [{"name": f"Region {number}", "databaseAccountEndpoint": endpoint} for number in range(count)]

        changes = {
            "userConsistencyPolicy": {"defaultConsistencyLevel": self.level},
            "writableLocations": regions(self.write_regions),
            "readableLocations": regions(self.read_regions),
        }
        return json.dumps(json.loads(data) | changes).encode()


class Handler(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, headers, data = self.server.answer(self.command, self.path, self.headers, body)
        if self.server.loses_answer(self.command, body):
            return
        self.send_response(status)
        for name, value in {**headers, "content-type": "application/json", "content-length": len(data)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = forward

    def log_message(self, *_):
        pass
