"""A small HTTPS stand-in for Azure Key Vault. It tests our use of the real SDK, not Azure."""

import base64
import contextlib
import json
import secrets
import ssl
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from checkpoint_vault._threads import KeptThreads
from checkpoint_vault.keys import AzureKeyVaultKey

from .certificate import write_certificate
from .common import free_port, need_module

TOKEN = "dummy-azure-token"
OAEP = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)


class StaticCredential(contextlib.nullcontext):
    def __init__(self, token=TOKEN):
        super().__init__(self)
        self.token = token

    def get_token(self, *scopes, **options):
        return need_module("azure.core.credentials").AccessToken(self.token, int(time.time()) + 3600)


class KeyVaultServer:
    """`with KeyVaultServer(folder) as server`. Keys survive `stop()` and `start()`.

    An address needs `environment`, and `StaticCredential` patched over `azure.identity.DefaultAzureCredential`.
    """

    def __init__(self, folder):
        self.sdk = need_module("azure.keyvault.keys")
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.certificate = write_certificate(folder / "keyvault.pem")
        self.environment = {"REQUESTS_CA_BUNDLE": self.certificate}
        self.keys = {}  # name -> {version: private key}, the newest last
        self.forbidden = set()  # any of "get", "wrapkey", "unwrapkey"
        self.requests = []
        self.api_versions = {"7.3", "7.4"}  # a sovereign cloud is behind the SDK
        self.faults = []  # (status, code) for the next unwrap requests; a status of None cuts the connection
        self._answering = threading.Event()
        self._answering.set()

    def start(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate)
        self._http = KeptThreadServer(("127.0.0.1", self.port), JsonHandler)
        self._http.socket = context.wrap_socket(self._http.socket, server_side=True)
        self._http.socket.listen(64)
        self._http.answer = self._answer
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def create_key(self, name=None):
        """Make a key, or a new version of `name`."""
        name = name or f"key-{secrets.token_hex(4)}"
        self.keys.setdefault(name, {})[secrets.token_hex(16)] = rsa.generate_private_key(65537, 2048)
        return name

    def client(self, credential=None):
        options = {"connection_verify": self.certificate, "api_version": "7.4"}
        return self.sdk.KeyClient(self.url, credential or StaticCredential(), **options)

    def address(self, key=None):
        return f"azurekeyvault://127.0.0.1:{self.port}/keys/{key or self.create_key()}"

    def provider(self, key=None, **options):
        return AzureKeyVaultKey(f"{self.url}/keys/{key or self.create_key()}", client=self.client(), **options)

    @contextlib.contextmanager
    def outage(self):
        """The server accepts connections and never answers."""
        self._answering.clear()
        try:
            yield
        finally:
            self._answering.set()

    def _answer(self, path, authorization, body):
        self._answering.wait()
        self.requests.append(path)
        if authorization != f"Bearer {TOKEN}":
            return 401, _error("Unauthorized")
        if (asked := path.partition("api-version=")[2]) not in self.api_versions:
            return 400, _error("BadParameter", f"The specified version ({asked}) is not recognized.")
        if self.faults and "unwrapkey" in path:
            status, code = self.faults.pop()
            return status, _error(code) if code else {}
        _, _, name, version, operation = [*path.partition("?")[0].split("/"), "", ""][:5]
        if (operation or "get") in self.forbidden:
            return 403, _error("Forbidden")
        versions = self.keys.get(name, {})
        version = version or next(reversed(versions), None)
        if version not in versions:
            return 404, _error("KeyNotFound")
        key, kid = versions[version], f"{self.url}/keys/{name}/{version}"
        if not operation:
            modulus = _encode(key.public_key().public_numbers().n.to_bytes(256))
            public = {"kid": kid, "kty": "RSA", "key_ops": ["wrapKey", "unwrapKey"], "n": modulus, "e": "AQAB"}
            return 200, {"key": public, "attributes": {"enabled": True}}
        request = json.loads(body)
        transform = key.decrypt if operation == "unwrapkey" else key.public_key().encrypt
        with contextlib.suppress(ValueError):
            if request["alg"] == "RSA-OAEP-256":
                value = transform(base64.urlsafe_b64decode(request["value"] + "=="), OAEP)
                return 200, {"kid": kid, "value": _encode(value)}
        return 400, _error("BadParameter")


class KeptThreadServer(ThreadingHTTPServer):
    threads = KeptThreads("key-vault")  # tests fork the process that it runs in

    def process_request(self, request, client_address):
        self.threads.start(partial(self.process_request_thread, request, client_address))


class JsonHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.answer(self.path, self.headers.get("Authorization"), body)
        if status is None:
            return
        data = json.dumps(answer).encode()
        with contextlib.suppress(OSError):
            self.send_response(status)
            if status == 401:
                # The SDK wants the resource to be the host without its first label, as vault.azure.net is.
                host = self.headers["Host"]
                challenge = f'Bearer authorization="https://{host}/tenant", resource="https://{host.partition(".")[2]}"'
                self.send_header("WWW-Authenticate", challenge)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def _error(code, message=None):
    return {"error": {"code": code, "message": message or code}}


def _encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
