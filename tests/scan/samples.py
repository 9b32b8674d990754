"""Made-up credentials, built at run time so that no secret scanner trips on this file, and ways to store them."""

import base64
import json
import pickle
import random
import string

from checkpoint_vault.maintenance.scanning import find_hits
from tests.support.platforms import tighten

ALNUM = string.ascii_letters + string.digits


def noise(length, alphabet=ALNUM):
    return "".join(random.Random(length).choices(alphabet, k=length))


KEY = "sk-" + "proj-" + noise(48)
PASSWORD = "correct-horse-battery"


def envelope(value, protocol=5):
    data = value if isinstance(value, bytes) else pickle.dumps(value, protocol)
    return {"__pickled__": base64.b64encode(data).decode(), "__type__": "builtins:object"}


def document(state):
    return json.dumps({"state": state}).encode()


def found(state):
    return sorted((hit.path, hit.kind) for hit in find_hits(document(state)))


def write(path, data):
    path.write_bytes(data)
    tighten(path)
    return path
