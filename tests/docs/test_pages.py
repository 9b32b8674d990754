"""The docs' examples run, and their links lead somewhere."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from tests.support.data import mode
from tests.support.pages import GUIDES, PAGES, ROOT, blocks


def run(folder, *arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, text=True)


def run_command(folder, line):
    return run(folder, "-m", "checkpoint_vault.cli", *shlex.split(line.removeprefix("$ "))[1:])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page not in GUIDES], ids=lambda page: page.name
)
def test_the_python_blocks_of_a_page_run_in_order(page, tmp_path):
    assert run(tmp_path, "-c", "\n".join([*blocks(page, "python"), "print('the end')"])).endswith("the end\n")


def test_the_readme_from_top_to_bottom(tmp_path):
    readme = ROOT / "README.md"
    assert run(tmp_path, "-c", blocks(readme, "python")[0]) == "sk-example-123\n"
    stored = tmp_path / "checkpoints" / "paused.json"
    shown, real = (json.loads(text) for text in ("{" + blocks(readme, "json")[0] + "}", stored.read_text()))
    assert len({re.sub("[0-9a-f]{32}", "", str(each["state"])) for each in (shown, real)}) == 1
    shown, real = (each["metadata"]["__checkpoint_vault__"] for each in (shown, real))
    assert (shown.keys() <= real.keys(), len(shown["records"])) == (True, len(real["records"]))
    assert "approval" not in stored.read_text()
    assert mode(stored) == 0o600
    for line in blocks(readme, "console")[0].splitlines():
        run_command(tmp_path, line)


def test_the_migration_example(tmp_path):
    assert run(tmp_path, ROOT / "examples" / "migrate_folder.py").endswith("afterwards: True\nloads equal: True\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
