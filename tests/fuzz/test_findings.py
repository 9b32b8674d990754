"""The fuzzers' first inputs, and every input on which one has failed."""

from pathlib import Path

import pytest

pytest.importorskip("resource", reason="the targets share their inputs with the fault tests, which need POSIX")

from tests.fuzz.targets import BY_NAME, TARGETS

FINDINGS = Path(__file__).parent / "findings"


@pytest.mark.parametrize("name", BY_NAME)
def test_only_vault_errors_come_out(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for data in *TARGETS[BY_NAME[name]], *map(Path.read_bytes, sorted(FINDINGS.glob(f"{name}-*"))):
        BY_NAME[name](data)
