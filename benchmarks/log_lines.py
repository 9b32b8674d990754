"""Ordinary log lines, which hold no credential and which a mask should leave alone."""

import ast
import contextlib
import json
import random
import re
import subprocess
import sys
import tempfile
import urllib.request
import uuid
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.servers.common import Server, free_port, need_module
from tests.servers.postgres import PostgresServer
from tests.servers.redis import RedisServer

_CALL = re.compile(
    r"""\b_?(?i:log|logger|logging)\.(?:debug|info|warning|error|exception|critical)\(\s*f?("(?:\\.|[^"\\\n])+"|'[^'\n]+')"""
)
_FIELD = re.compile(r"%(?:\(\w+\))?[-#0-9.]*([sdrif])|\{[^{}]*\}")


def called(folders: list[Path]) -> list[str]:
    """Return each distinct format string of a log call in the folders, filled with ids, paths, addresses and words."""
    chance = random.Random(2030)

    def fill(field: re.Match[str]) -> str:
        number = str(chance.randrange(5000))
        ids = [str(uuid.UUID(bytes=chance.randbytes(16))), chance.randbytes(16).hex()]
        places = ["/srv/app/data/report.json", "https://api.example/v1/items?page=2", "10.0.3.17:5432"]
        others = ["orders", "ann@mail.example", "2030-01-02T03:04:05Z", "Connection refused", "None", number]
        return number if field[1] in ("d", "i", "f") else chance.choice([*ids, *places, *others])

    formats = set()
    for path in (path for folder in folders for path in folder.rglob("*.py") if path.is_file()):
        for literal in _CALL.findall(path.read_text("utf-8", "replace")):
            with contextlib.suppress(SyntaxError, ValueError):
                formats.add(ast.literal_eval(literal))
    return [_FIELD.sub(fill, each) for each in sorted(formats)]


def written() -> dict[str, list[str]]:
    """Run each program that is installed, and return its log's lines. Lines that differ only in numbers count once."""
    programs: dict[str, Callable[[Path], str]] = {
        "the framework": _framework,
        "uvicorn": _uvicorn,
        "PostgreSQL": _postgres,
        "Redis": _redis,
        "pip": _pip,
    }
    logs = {}
    for name, run in programs.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(pytest.skip.Exception):
            lines = filter(str.strip, run(Path(folder)).splitlines())
            logs[name] = list({re.sub(r"\d+", "", line): line for line in lines}.values())
    return logs


def _framework(folder: Path) -> str:
    need_module("opentelemetry.sdk")
    given = json.dumps({"marked": "rain", "unmarked": "in Lisbon", "libraries": []})  # too short to be masked
    done = subprocess.run(
        [sys.executable, "-m", "tests.masking.traced_agent"], input=given, text=True, capture_output=True
    )
    return "\n".join([done.stderr, *map(json.loads(done.stdout).get, ("spans", "events"))])


def _uvicorn(folder: Path) -> str:
    need_module("uvicorn")
    port, chance = free_port(), random.Random(2030)
    application = ["--interface=wsgi", "wsgiref.simple_server:demo_app", "--log-level=trace"]
    with Server([sys.executable, "-m", "uvicorn", *application, f"--port={port}"], port, folder / "log"):
        for path in ("", "health", "login", "auth/callback", "items?page=2", "sessions/{}", "runs/{}/events") * 3:
            address = f"http://127.0.0.1:{port}/{path.format(uuid.UUID(bytes=chance.randbytes(16)))}"
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).close()
    return (folder / "log").read_text()


def _postgres(folder: Path) -> str:
    with PostgresServer(log_statement="all", log_connections="on", log_min_messages="debug2") as server:
        url = server.new_url()
        for statement in ("CREATE TABLE t (id int PRIMARY KEY)", *["INSERT INTO t VALUES (1)"] * 2, "VACUUM", "SELEC"):
            with contextlib.suppress(server.psycopg.Error):
                server.execute(url, statement)
        with contextlib.suppress(server.psycopg.Error):
            server.execute(url.replace(server.password, "wrong"), "SELECT 1")
        return server.log.read_text()


def _redis(folder: Path) -> str:
    with RedisServer(folder) as server, server.sdk.Redis.from_url(server.url) as client:
        client.config_set("loglevel", "debug")
        client.set("a", "b")
        client.save()
    return server.log.read_text()


def _pip(folder: Path) -> str:
    command = [sys.executable, "-m", "pip", "install", "--isolated", "--dry-run", "--no-index", "pytest", "uvicorn"]
    subprocess.run([*command, "--log", folder / "log"], capture_output=True)
    return (folder / "log").read_text()
