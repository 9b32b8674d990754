import os
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
REFERENCE = r"vault:\S+"


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield
    assert [*tmp_path.iterdir(), *Path.home().iterdir()] == []


def test_the_demo():
    run = subprocess.run([sys.executable, EXAMPLES / "demo.py"], capture_output=True, text=True, timeout=120)
    assert (run.returncode, run.stderr) == (0, "")
    shown = run.stdout
    assert "leaves 0 checkpoints" in shown
    assert "SecretString is immutable" in shown
    assert re.search(f'"_executor_state": "{REFERENCE}".*"mode": "whole"', shown, re.DOTALL)
    old, new = re.findall(r"Record (\w+), under data key (\d): (\w+)", shown)
    assert (old[0] == new[0], old[1], new[1], old[2] == new[2]) == (True, "1", "2", False)
    assert "The checkpoint is unchanged: True" in shown
    assert "The old root key no longer opens" in shown
    if os.name == "posix":
        assert re.findall(r"[d-][rwx-]{9}(?=  )", shown) == ["drwx------", *["-rw-------"] * 3]
    assert len(set(re.findall(r"Process (\d+)", shown))) == 2
    before, after = re.findall(r"fingerprint (\w+)", shown)
    assert before == after
    assert "Deployed with a SecretString" in shown
    assert "sk-demo" not in shown


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("config_names", r"Loaded with: made-up-key-of-friday\n.*state\['password'\]"),
        ("readable_mode", f'"header": "{REFERENCE}".*"url": "https.*Loaded: Bearer made-up-token-7c1f'),
        ("sessions", r"Stored: \['__checkpoint_vault__', 'encrypted'\]\nLoaded: made-up-token-7c1f"),
        ("scan_folder", r"c1.json.*password.*Clean: False"),
    ],
    ids=lambda value: value if value.isidentifier() else "",
)
def test_an_example(name, expected, capsys, monkeypatch):
    monkeypatch.setenv("EXAMPLE_API_KEY", "")  # so that what an example sets is undone
    runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    assert re.search(expected, capsys.readouterr().out, re.DOTALL)
