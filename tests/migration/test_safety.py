"""`migrate` guesses no owner, loses nothing when it is killed, and leaves what would not load afterwards."""

import asyncio
import itertools

import pytest
from agent_framework import (
    FileCheckpointStorage,
    FileSessionStore,
    InMemoryHistoryProvider,
    Message,
    SecretString,
    TodoItem,
    TodoSessionStore,
)
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from checkpoint_vault import Protection, _audit, maintenance
from tests.stores.places import ListHistory, session
from tests.support.data import TOKEN, checkpoint


def ids(scope):
    return [f"{scope}-old"]


@pytest.mark.parametrize(
    ("options", "has_saved", "migrated"),
    [
        pytest.param(None, True, [], id="a folder in which another tenant has saved"),
        pytest.param({}, True, [], id="an app that returns it for another tenant"),
        pytest.param({"scope": lambda: "acme"}, False, [], id="a function as scope"),
        pytest.param({"ids": ids}, True, ["acme-old"], id="ids"),
        pytest.param({"ids": ids}, False, ["acme-old"], id="ids, and a vault that knows no other tenant"),
        pytest.param({"ids": lambda _: 1 / 0}, False, [], id="ids that fail"),
    ],
)
def test_a_tenant_gets_no_other_tenants_file(bare, vault, folder, options, has_saved, migrated):
    def app(vault, scope):
        return Protection(vault, scope=scope).wrap(FileCheckpointStorage(folder), **options)

    for id_ in ("acme-old", "globex-old"):
        asyncio.run(bare.save(checkpoint(id_, {"text": id_})))
    if has_saved:
        asyncio.run(Protection(vault, scope="globex").wrap(bare).save(checkpoint("globex-new")))
    where = {"folder": folder} if options is None else {"app": app}

    report = maintenance.migrate(vault, scope="acme", dry_run=False, **where)

    assert report.migrated == [str(folder / f"{id_}.json") for id_ in migrated]
    assert ["globex-old" in each.detail for each in report.failed if each.kind == "no-owner"] == [True]
    maintenance.erase(vault, "acme", folder, dry_run=False)
    assert asyncio.run(bare.load("globex-old")).state == {"text": "globex-old"}


class Killed(BaseException):
    """No handler takes it, so nothing more is written."""


class Mortal(ListHistory):
    """It writes one message at a time, and dies once it has made `writes` changes."""

    writes = -1

    def count(self):
        if not self.writes:
            raise Killed
        self.writes -= 1

    async def save_messages(self, session_id, messages, **kwargs):
        for message in messages:
            self.count()
            await super().save_messages(session_id, [message])

    async def clear(self, session_id):
        self.count()
        await super().clear(session_id)


@pytest.mark.parametrize("is_leaving", [False, True], ids=["adopting", "leaving"])
async def test_a_history_whose_migration_is_killed_at_each_write_loses_nothing(vault, is_leaving):
    texts = {"a": ["one", "two", "two"], "b": ["three"]}

    async def is_killed(after):
        bare.writes = after
        try:
            assert (await maintenance.migrate_storage(store, stopped=True, dry_run=False)).failed == []
        except Killed:
            return True
        return False

    for writes in itertools.count():
        bare, wrap = Mortal(), Protection(vault, scope="acme").wrap
        store = wrap(bare, ids=lambda _: texts, write_unprotected=is_leaving)
        before, after = (wrap(bare), bare) if is_leaving else (bare, wrap(bare))
        for id_, its in texts.items():
            await before.save_messages(id_, [Message("user", [text]) for text in its])

        was_killed = await is_killed(writes)
        await is_killed(2)  # and so is the run that repairs it
        assert not await is_killed(-1)

        assert {id_: [message.text for message in await after.get_messages(id_)] for id_ in bare.rows} == texts
        if not was_killed:
            break
    assert writes > 2 * sum(map(len, texts.values()))


@pytest.mark.parametrize("inside", ["history", "todos", "secret"])
@pytest.mark.parametrize("kind", ["session", "checkpoint"])
async def test_leaving_reports_what_no_bare_store_would_load(vault, bare, folder, kind, inside, encrypt_state):
    wrap, held = Protection(vault, encrypt_state=encrypt_state).wrap, session()
    if inside == "history":
        message = Message("user", ["DB_PASSWORD=maple7204!"])
        await wrap(InMemoryHistoryProvider()).save_messages("one", [message], state=held.state)
    elif inside == "todos":
        items = [TodoItem(1, "DB_PASSWORD=maple7204!")]
        await wrap(TodoSessionStore()).save_state(held, items, next_id=2, source_id="todo")
    else:
        held.state["key"] = SecretString(TOKEN)
    if kind == "session":
        await wrap(bare := FileSessionStore(folder)).set("one", held)
    else:
        await wrap(bare).save(checkpoint("one", {"session": held.state if inside == "secret" else held.to_dict()}))
    before = (folder / "one.json").read_bytes()

    report = await maintenance.migrate_storage(wrap(bare, write_unprotected=True), dry_run=False)

    [problem] = report.failed
    assert (problem.kind, problem.subject) == ("not-migrated", str(folder / "one.json"))
    assert ("is a wrapped secret" if inside == "secret" else "holds a protected history or todo") in problem.detail
    assert (folder / "one.json").read_bytes() == before


async def test_the_metric_counts_loads_by_form(bare, storage, vault, monkeypatch):
    await bare.save(checkpoint("old", {}))
    await storage.save(checkpoint("new"))
    reader = InMemoryMetricReader()
    meter = MeterProvider([reader], shutdown_on_exit=False).get_meter("test")
    monkeypatch.setattr(_audit, "_durations", meter.create_histogram("duration"))

    for id_ in ("old", "new", "old"):
        await Protection(vault, allow_unencrypted=True).wrap(bare).load(id_)

    points = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics[0].data.data_points
    assert {point.attributes["form"]: point.count for point in points} == {"unprotected": 2, "encrypted": 1}


async def test_a_document_that_the_store_changes_in_its_new_form_is_put_back(vault):
    class Trims(dict):
        """It cuts long texts short, as a column of limited width does."""

        async def get(self, id_):
            return super().get(id_)

        async def set(self, id_, value):
            self[id_] = value[:2000] if isinstance(value, str) and value.startswith("Dear") else value

        async def delete(self, id_):
            del self[id_]

    bare, letter = Trims(), "Dear " + "customer " * 1000
    await Protection(vault).wrap(bare, kind="json").set("letter", letter)
    leaving = Protection(vault, write_unprotected=True).wrap(bare, kind="json", ids=lambda _: list(bare))

    report = await maintenance.migrate_storage(leaving, stopped=True, dry_run=False)

    assert [(each.subject, "would not load equal" in each.detail) for each in report.failed] == [("letter", True)]
    assert await leaving.get("letter") == letter
