import runpy

from tests.support.data import MARKER, assert_no_cleartext
from tests.support.pages import ROOT


def test_the_whole_agent(tmp_path, capfd):
    tokens = runpy.run_path(str(ROOT / "examples" / "whole_agent.py"))["main"](tmp_path / "app")

    shown = capfd.readouterr().out
    assert "memory and todos agree on both tokens" in shown
    assert "scan: 0 findings" in shown
    assert_no_cleartext(tmp_path, *tokens)
    for store in ("checkpoints", "sessions", "history", "memory", "todos"):
        assert any(
            MARKER.encode() in path.read_bytes() for path in (tmp_path / "app" / store).rglob("*") if path.is_file()
        )
