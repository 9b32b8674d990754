"""Each guide is followed from top to bottom, in an empty folder."""

import itertools
import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.servers.hashicorp import HashiCorpServer
from tests.servers.postgres import postgres  # noqa: F401
from tests.support.data import assert_no_cleartext
from tests.support.pages import GUIDES

CREDENTIALS = {
    "own-key.md": ["PIN of"],
    "pause-and-resume.md": ["sk-example-123"],
    "production.md": ["my PIN is"],
    "tenants.md": ["token-of-"],
    "web-service.md": ["access-"],
    "whole-agent.md": ["hunter2-example"],
}


@pytest.fixture
def services(request, tmp_path_factory, monkeypatch):
    url = request.getfixturevalue("postgres").new_url()
    with HashiCorpServer(tmp_path_factory.mktemp("hashicorp")) as server:
        for name, value in {"CHECKPOINT_VAULT_URL": url, "CHECKPOINT_VAULT_KEY": server.address()}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("VAULT_TOKEN", server.token)
        yield


@pytest.mark.parametrize("guide", GUIDES, ids=lambda page: page.name)
def test_a_guide(guide, tmp_path, request, monkeypatch):
    def python(*arguments):
        run = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr

    if guide.name == "production.md":
        request.getfixturevalue("services")
    if guide.name == "web-service.md":
        pytest.importorskip("fastapi")
    found = re.findall(r"^```(python|sh)\n(.*?)^```", guide.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert found
    for language, group in itertools.groupby(found, lambda block: block[0]):
        text = "".join(code for _, code in group)
        if language == "python" and (module := re.match(r"# (\w+\.py)\n", text)):
            (tmp_path / module[1]).write_text(text)
        elif language == "python":
            python("-c", text)
        for line in text.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(os.path.expandvars(line))
            if program == "export":
                for assignment in arguments:
                    monkeypatch.setenv(*assignment.split("=", 1))
            else:
                python("-m", "checkpoint_vault.cli", *arguments)
    if guide.name != "running-service.md":  # which ends by leaving the library, and runs `scan` before that
        assert_no_cleartext(tmp_path, *CREDENTIALS[guide.name])
