"""Each guide is followed from top to bottom, in an empty folder."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.servers.hashicorp import HashiCorpServer
from tests.servers.postgres import postgres  # noqa: F401
from tests.support.data import assert_no_cleartext
from tests.support.pages import GUIDES, ROOT, blocks

CREDENTIALS = {
    "leave.md": ["sk-example-123", "my PIN is", "Renew the key", "hunter2"],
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
def test_a_guide(guide, tmp_path, request):
    if guide.name == "production.md":
        request.getfixturevalue("services")
    if guide.name == "web-service.md":
        pytest.importorskip("fastapi")
    found = re.findall(r"^```(python|sh)\n(.*?)^```", guide.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert found
    for language, group in itertools.groupby(found, lambda block: block[0]):
        text = "".join(code for _, code in group)
        lines = (shlex.split(os.path.expandvars(line))[1:] for line in text.splitlines())
        commands = [["-c", text]] if language == "python" else [["-m", "checkpoint_vault.cli", *line] for line in lines]
        for command in commands:
            run = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
            assert run.returncode == 0, run.stdout + run.stderr
    if guide.name == "leave.md":
        shutil.rmtree(tmp_path / "new")  # the exported data, which the guide itself checks
    assert_no_cleartext(tmp_path, *CREDENTIALS[guide.name])


def test_leaving_from_the_default_mode_also_exports_what_had_no_secret(tmp_path):
    code = "".join(blocks(ROOT / "docs" / "guides" / "leave.md", "python"))
    for old, new in ((", encrypt_state=True", ""), ("= set(), set(),", '= {"deploy"}, {"alice", "bob"},')):
        assert code.count(old) == 1
        code = code.replace(old, new)
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
