"""Runs every command block of the reference and the runbook, and the walk-through."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from agent_framework import SecretString

from checkpoint_vault import maintenance
from checkpoint_vault.cli.main import commands
from tests.maintenance.helpers import Site, chain
from tests.support.data import checkpoint, flipped, records, set_record
from tests.support.pages import blocks
from tests.support.platforms import WINDOWS

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs/commands.md").read_text("utf-8")
OUTCOMES = {
    "A leaked token": lambda site: site.load("leaky", scope="acme").state["k"].get_secret_value() == "its successor",
    "Erasing a tenant": lambda site: "leaky" not in site.names() + site.owners(),
    "Keeping 30 days": lambda site: "old" not in site.names() + site.owners(),
    "Containers": lambda site: "old" not in site.owners(),
}


def sections():
    for page in ("commands.md", "runbook.md"):
        for section in re.split(r"^## ", (ROOT / "docs" / page).read_text("utf-8"), flags=re.MULTILINE):
            if lines := "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).splitlines():
                title = section.partition("\n")[0]
                yield pytest.param(title, lines, id=f"{page}: {title}")


@pytest.mark.parametrize(("title", "lines"), list(sections()))
def test_a_section_runs_and_leaves_the_checkpoints_loading(cli, monkeypatch, tmp_path, title, lines):
    maintenance.init("vault.db", key="file:root.key")
    site = Site(tmp_path, count=3)
    site.set_sessions("chat")
    monkeypatch.setenv("CHECKPOINT_VAULT_URL", "vault.db")
    monkeypatch.setenv("CHECKPOINT_VAULT_KEY", "file:root.key")
    monkeypatch.setenv("NEW_VAULT_URL", "moved/vault.db")
    monkeypatch.setenv("CHECKPOINT_VAULT_AUDIT_LOG", "")
    monkeypatch.setenv("LEAKED", "the leaked value")
    (tmp_path / "token.txt").write_text("its successor\n")
    site.store(checkpoint("leaky", {"k": SecretString("the leaked value")}), scope="acme")
    if title in ("Keeping 30 days", "Containers"):
        with monkeypatch.context() as patch:
            patch.setattr("time.time_ns", lambda: 10**18)
            site.store(*chain("old", days=40))
    if title == "Containers":
        site.file("old").unlink()
        shutil.copytree(site.folder.rename("unmounted"), site.folder)
    if "damaged" in title:
        maintenance.backup(site.vault, "backups/last.db")
        [(record_id, record)] = [item for item in records(site.vault).items() if b"c2.json" in item[1]]
        set_record(site.vault, record_id, flipped(record, -1))
        if "no backup" in title:
            site.ids.remove("c2")
    for line in lines:
        expanded = re.sub(r"\$\(checkpoint-vault (\w+)\)", lambda found: cli(found[1]).out.strip(), line)
        program, *arguments = shlex.split(os.path.expandvars(expanded), comments=True)
        if program == "checkpoint-vault":
            cli(*arguments, code=1 if line.endswith("# exit 1") else 0)
        elif program == "export":
            monkeypatch.setenv(*arguments[0].split("=", 1))
        elif WINDOWS:
            pytest.skip("Windows has no POSIX shell")
        else:
            subprocess.run(line, shell=True, check=True)
    site.assert_loads(vault=os.environ["CHECKPOINT_VAULT_URL"], key=os.environ["CHECKPOINT_VAULT_KEY"])
    if title in OUTCOMES:
        assert OUTCOMES[title](site)


async def test_the_runbooks_python_refreshes_a_token_and_logs_the_load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    audit, page = logging.getLogger("checkpoint_vault.audit"), {}
    exec("\n".join(blocks(ROOT / "docs/runbook.md", "python")), page)
    try:
        await page["storage"].save(checkpoint(state={"a": SecretString("oauth-stale"), "b": SecretString("other")}))
        state = (await page["storage"].load("c1")).state
    finally:
        audit.setLevel(logging.NOTSET)
        audit.removeHandler(page["handler"])
        page["handler"].close()
        page["vault"].close()
    assert [secret.get_secret_value() for secret in state.values()] == ["oauth-today", "other"]
    assert "load ok kind='checkpoint' scope='acme' workflow='flow' owner_id='c1'" in Path("audit.log").read_text()


def test_the_reference_names_every_command_and_option():
    pending = list(commands.commands.items())
    for name, command in pending:
        assert f"checkpoint-vault {name}" in REFERENCE
        assert not [
            flag for option in command.params for flag in option.opts if flag[0] == "-" and flag not in REFERENCE
        ]
        if isinstance(command, click.Group):
            pending += [(f"{name} {inner}", each) for inner, each in command.commands.items()]


def test_the_walk_through(tmp_path):
    command = [sys.executable, ROOT / "examples/rotation.py"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert (out.count(": True"), "its save fails" in out, list(tmp_path.iterdir())) == (2, True, [])
