import runpy
from pathlib import Path

import pytest

from checkpoint_vault.testing import VaultBackendContract

pytest.importorskip("fcntl")
EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_backend.py"


class TestContract(VaultBackendContract):
    @pytest.fixture
    def open_backend(self, tmp_path):
        backend_type = runpy.run_path(EXAMPLE)["FolderBackend"]
        return lambda: backend_type(tmp_path / "vault")


def test_it_runs(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert "secret is back: True" in capsys.readouterr().out
