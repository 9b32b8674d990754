"""Any order of operations, against a dict."""

import asyncio
import itertools
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from checkpoint_vault import Vault, WrongKeyError
from checkpoint_vault.maintenance import gc, rotate, status, verify
from tests.faults.ledger import ABSENT, Site, Stores, is_session, scale
from tests.support.data import records

NAMES = [f"{kind}-{number}" for kind in ("checkpoint", "session") for number in range(3)]


class Machine(RuleBasedStateMachine):
    """`versions` is what loads. `live` and `garbage` are the record ids that each name needs, and that none does."""

    def __init__(self):
        super().__init__()
        self.temporary = tempfile.TemporaryDirectory()
        self.site, self.counter = Site(Path(self.temporary.name)), itertools.count(1)
        self.versions, self.live, self.garbage = {}, {}, set()
        self.runner = asyncio.Runner()
        self.open()

    def open(self):
        self.vault = Vault(self.site.vault_path, key=self.site.key)
        self.stores = Stores(self.vault, self.site.data)

    def teardown(self):
        self.vault.close()
        self.runner.close()
        self.temporary.cleanup()

    def checkpoints(self):
        return [name for name in self.versions if not is_session(name)]

    @rule(name=st.sampled_from(NAMES), encrypt=st.booleans(), with_secret=st.sampled_from([True, True, False]))
    def save(self, name, encrypt, with_secret):
        version, before = next(self.counter) * (1 if with_secret else -1), records(self.site.vault_path)
        self.runner.run(self.stores.write(name, version, encrypt))
        self.versions.pop(name, None)
        self.versions[name] = version
        if (superseded := self.live.pop(name, None)) and not is_session(name):
            self.garbage.add(superseded)
        if with_secret or encrypt:
            [self.live[name]] = records(self.site.vault_path).keys() - before.keys()

    @precondition(lambda self: self.versions)
    @rule(data=st.data(), encrypt=st.booleans(), with_secret=st.booleans())
    def overwrite(self, data, encrypt, with_secret):
        self.save(data.draw(st.sampled_from(sorted(self.versions))), encrypt, with_secret)

    @rule(name=st.sampled_from(NAMES), encrypt=st.booleans())
    def delete(self, name, encrypt):
        answer = self.runner.run(self.stores.wrapper(name, encrypt).delete(name))
        assert answer is (None if is_session(name) else name in self.versions)
        self.versions.pop(name, None)
        self.live.pop(name, None)

    @rule()
    def list_and_get_latest(self):
        storage, saved = self.stores.storages[0], self.checkpoints()
        assert sorted(self.runner.run(storage.list_checkpoint_ids(workflow_name="flow"))) == sorted(saved)
        latest = self.runner.run(storage.get_latest(workflow_name="flow"))
        assert (latest and latest.state["version"]) == (self.versions[saved[-1]] if saved else None)

    @rule(from_outside=st.booleans())
    def rotate(self, from_outside):
        before = records(self.site.vault_path)
        report = rotate(self.site.vault_path, key=self.site.key) if from_outside else rotate(self.vault)
        assert (report.ok, report.rotated, len(status(self.vault).data_keys)) == (True, len(before), 1)
        assert not any(record in self.site.vault_path.read_bytes() for record in before.values())

    @rule()
    def replace_root_key(self):
        old, self.site.key = self.site.key, f"file:{self.site.root / f'{next(self.counter)}.key'}"
        assert rotate(self.site.vault_path, key=old, new_key=self.site.key).ok
        with pytest.raises(WrongKeyError):
            Vault(self.site.vault_path, key=old)
        self.reopen()

    @rule()
    def gc(self):
        reports = [gc(self.vault, folder, grace=timedelta(0), dry_run=False) for folder in self.site.folders]
        # An empty folder proves nothing gone.
        due = self.garbage if self.checkpoints() else set()
        assert {info.record for report in reports for info in report.listed} == due
        self.garbage = self.garbage - due
        assert all(verify(self.vault, folder).ok for folder in self.site.folders)

    @rule(options=st.sampled_from([{"grace": timedelta(0)}, {"dry_run": False}]))
    def gc_that_only_reports_or_is_within_its_grace(self, options):
        assert gc(self.vault, self.site.folders[0], **options).damaged == []

    @rule()
    def reopen(self):
        self.vault.close()
        self.open()

    @invariant()
    def everything_loads(self):
        for name in NAMES:
            assert self.runner.run(self.stores.read(name)) == self.versions.get(name, ABSENT)

    @invariant()
    def the_vault_holds_exactly_the_expected_records(self):
        assert records(self.site.vault_path).keys() == {*self.live.values(), *self.garbage}
        assert self.site.cleartext() == []


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=scale(8, 40), stateful_step_count=scale(25, 50))
