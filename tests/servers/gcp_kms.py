"""A small HTTPS stand-in for Google Cloud KMS's REST API. It tests our use of the real SDK, not Google."""

import base64
import contextlib
import json
import os
import secrets
import ssl
import threading

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from checkpoint_vault.keys import GcpKmsKey

from .azure_keyvault import JsonHandler, KeptThreadServer
from .certificate import write_certificate
from .common import free_port, need_module

TOKEN = "dummy-google-token"
RING = "projects/my-project/locations/global/keyRings/ring"
CODES = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "NOT_FOUND": 404}


def static_credentials(token=TOKEN):
    return need_module("google.oauth2.credentials").Credentials(token)


def crc32c(data):
    """Computed bit by bit, apart from the package that the provider uses."""
    value = 0xFFFFFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ 0x82F63B78 * (value & 1)
    return value ^ 0xFFFFFFFF


class GcpKmsServer:
    """`with GcpKmsServer(folder) as server`.

    Every client needs `environment`, and an address also needs `google.auth.default` patched: see the fixture `gcp`.
    """

    def __init__(self, folder):
        self.sdk = need_module("google.cloud.kms_v1")
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.certificate = write_certificate(folder / "gcp.pem")
        self.environment = {"REQUESTS_CA_BUNDLE": self.certificate}
        self.keys = {}  # name -> its versions, the primary last
        self.states = {}  # (name, version from 1) -> a state other than ENABLED
        self.forbidden = set()  # any of "encrypt", "decrypt"
        self.requests = []
        self.faults = []  # (HTTP status, Google's status) for the next requests; None cuts the connection
        self.ekm_faults = []  # the types of an external key manager's faults, for the next requests
        self.damage = []  # a field of the request or answer to change in each of the next calls
        self._answering = threading.Event()
        self._answering.set()

    def __enter__(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate)
        self._http = KeptThreadServer(("127.0.0.1", self.port), JsonHandler)
        self._http.socket = context.wrap_socket(self._http.socket, server_side=True)
        self._http.socket.listen(64)
        self._http.answer = self._answer
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def create_key(self, name=None):
        """Make a key, or a new primary version of `name`."""
        name = name or f"key-{secrets.token_hex(4)}"
        self.keys.setdefault(name, []).append(AESGCM(os.urandom(32)))
        return name

    def client(self):
        options = {"api_endpoint": self.url}
        return self.sdk.KeyManagementServiceClient(
            credentials=static_credentials(), transport="rest", client_options=options
        )

    def address(self, key=None):
        return f"gcpkms://{RING}/cryptoKeys/{key or self.create_key()}?endpoint={self.url}"

    def provider(self, key=None, **options):
        way = {"endpoint": self.url} if "credentials" in options else {"client": self.client()}
        return GcpKmsKey(f"{RING}/cryptoKeys/{key or self.create_key()}", **way | options)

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
        name, _, operation = path.partition("?")[0].removeprefix(f"/v1/{RING}/cryptoKeys/").partition(":")
        self.requests.append(operation)
        if self.faults:
            code, status = self.faults.pop()
            return code, _error(status)[1] if status else {}
        if self.ekm_faults:
            code, answer = _error("FAILED_PRECONDITION")
            violations = [{"type": "KEY_ENABLED"}, {"type": self.ekm_faults.pop()}]
            failure = {"@type": "type.googleapis.com/google.rpc.PreconditionFailure", "violations": violations}
            return code, {"error": answer["error"] | {"details": [failure]}}
        if authorization != f"Bearer {TOKEN}":
            return _error("UNAUTHENTICATED")
        if operation in self.forbidden:
            return _error("PERMISSION_DENIED")
        if name not in self.keys:
            return _error("NOT_FOUND")
        damaged = self.damage.pop() if self.damage else None
        request = _damaged(json.loads(body), damaged)
        fields = {field: base64.b64decode(text) for field, text in request.items() if not field.endswith("Crc32c")}
        for field, data in fields.items():
            if int(request.get(f"{field}Crc32c", crc32c(data))) != crc32c(data):
                return _error("INVALID_ARGUMENT", f"The checksum in field {field}_crc32c did not match the data.")
        code, answer = (self._encrypt if operation == "encrypt" else self._decrypt)(name, fields)
        if code == 200 and operation == "encrypt":
            answer |= {f"verified{field[0].upper()}{field[1:]}Crc32c": f"{field}Crc32c" in request for field in fields}
        return code, _damaged(answer, damaged)

    def _encrypt(self, name, fields):
        version, nonce = len(self.keys[name]), os.urandom(12)
        sealed = self.keys[name][-1].encrypt(nonce, fields["plaintext"], fields.get("additionalAuthenticatedData"))
        return self._if_enabled(name, version, "ciphertext", nonce + sealed)

    def _decrypt(self, name, fields):
        nonce, sealed = fields["ciphertext"][:12], fields["ciphertext"][12:]
        for version, key in enumerate(self.keys[name], 1):
            with contextlib.suppress(InvalidTag, ValueError):
                plaintext = key.decrypt(nonce, sealed, fields.get("additionalAuthenticatedData"))
                return self._if_enabled(name, version, "plaintext", plaintext)
        return _error("INVALID_ARGUMENT", "Decryption failed: the ciphertext is invalid.")

    def _if_enabled(self, name, version, field, data):
        if state := self.states.get((name, version)):
            return _error("FAILED_PRECONDITION", f"{name} is not enabled, current state is: {state}.")
        return 200, {field: base64.b64encode(data).decode(), f"{field}Crc32c": str(crc32c(data))}


def _damaged(message, field):
    """Change the bytes in `field`, or lose it if it is a checksum."""
    if field in message and field.endswith("Crc32c"):
        del message[field]
    elif field in message:
        message[field] = base64.b64encode(base64.b64decode(message[field])[::-1]).decode()
    return message


def _error(status, message="The text of a service's error may hold hunter2."):
    code = CODES.get(status, 400)
    return code, {"error": {"code": code, "message": message, "status": status}}
