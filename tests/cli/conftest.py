import json
import os
from typing import NamedTuple

import pytest

from checkpoint_vault.cli.main import main
from tests.maintenance.helpers import Site
from tests.support.data import TOKEN


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def without_workers(no_wait):
    """No worker runs beside most commands here, so they need not wait for one."""


@pytest.fixture
def site(tmp_path):
    """Three checkpoints. The vault has their key record, and a secrets record for each."""
    return Site(tmp_path, count=3)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run the command in this process. No run may show a traceback, a secret, a key or a control character."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        capsys.readouterr()
        result = Result(main([os.fspath(argument) for argument in arguments]), *capsys.readouterr())
        text = result.out + result.err
        assert result.code == code, text
        keys = [path.read_text().strip() for path in tmp_path.glob("*.key")]
        assert not [word for word in ("Traceback", "This is a bug", TOKEN, *keys) if word in text]
        assert text.replace("\n", "").isprintable()
        return result

    return run
