"""What a wrapper passes on to a store that it does not know, and what an agent's turn costs such a history."""

import asyncio
from datetime import timedelta

import pytest
from agent_framework import Agent, AgentSession, InMemoryHistoryProvider, Message, SessionContext, SessionStore

from checkpoint_vault import IntegrityError, Protection, SetupError
from tests.stores.places import COMMUNITY, ListHistory
from tests.workflows.parts import ScriptedClient


@pytest.mark.parametrize("place_type", COMMUNITY)
async def test_purge_is_passed_on_and_what_is_left_loads(request, vault, place_type):
    async with place_type(request).connected() as place:
        lasting = place.wrap(vault, scope="acme")
        retention = place.package.RetentionPolicy(ttl=timedelta(hours=1))
        place.bare = getattr(place.stores, place.factory)(retention=retention)
        await place.put(brief := place.wrap(vault, scope="acme"), "brief", "gone")
        await place.put(lasting, "lasting", "kept")
        place.server.execute(place.url, f"UPDATE af_{place.table} SET expires_at = expires_at - interval '2 hours'")
        assert (await brief.purge()).total == 1
        assert await place.get(lasting, "lasting") == "kept"


@pytest.mark.parametrize("scope", ["", "acme"])
async def test_only_methods_that_touch_no_document_are_passed_on(vault, scope):
    class Own(SessionStore):
        async def clear(self):
            self._sessions.clear()

        def ids(self):
            return list(self._sessions)

        async def close(self):
            return "closed"

    store = Protection(vault, scope=scope).wrap(Own())
    assert [name for name in ("clear", "ids", "close", "purge") if hasattr(store, name)] == ["close"]
    assert await store.close() == "closed"


async def test_an_unknown_purge_is_passed_on_only_without_a_scope(vault):
    class Sessions(SessionStore):
        async def purge(self, session_id):
            return session_id

    class History(ListHistory):
        purge = Sessions.purge

    for bare in (Sessions(), History()):
        assert await Protection(vault).wrap(bare).purge("theirs") == "theirs"
        with pytest.raises((AttributeError, SetupError), match="purge"):
            await Protection(vault, scope="acme").wrap(bare).purge("theirs")


async def test_a_scope_is_refused_class_static_and_delegated_methods_and_an_unknown_purge(vault):
    class Own(ListHistory):
        @classmethod
        def drop_table(cls):
            bare.rows.clear()

        @staticmethod
        def truncate():
            bare.rows.clear()

        async def purge(self):
            await self.get_messages("ours")
            self.rows.clear()

    bare = Own()
    bare.delegated = Own().purge
    ours, theirs = (Protection(vault, scope=scope).wrap(bare) for scope in ("acme", "globex"))
    await theirs.save_messages("theirs", [Message("user", ["one"])])
    methods = [ours.drop_table, ours.truncate, ours.purge, ours.delegated]
    bare.purge = bare.rows.clear
    for method in (*methods, ours.purge):
        with pytest.raises(SetupError, match="another scope's history"):
            method()
    assert len(await theirs.get_messages("theirs")) == 1


async def test_a_providers_own_method_may_load_inside_a_comprehension(vault):
    class Own(ListHistory):
        async def counts(self, *ids):
            return list(map(len, await asyncio.gather(*(self.get_messages(each) for each in ids))))

    history = Protection(vault, scope="acme").wrap(Own())
    await history.save_messages("c", [Message("user", ["one"])])
    assert await history.counts("c", "d") == [1, 0]


async def test_a_providers_own_method_cannot_reach_another_scopes_history(vault):
    class Own(ListHistory):
        async def delete_all(self):
            self.rows.clear()

        async def delete_session(self, session_id):
            del self.rows[session_id]

        async def count(self, session_id):
            return len(await self.get_messages(session_id))

        async def aclose(self):
            return "closed"

    acme, globex = (Protection(vault, scope=scope).wrap(bare) for bare in [Own()] for scope in ("acme", "globex"))
    await acme.save_messages("c", [Message("user", ["one"])])
    for call in (globex.delete_all, lambda: globex.delete_session("c")):
        with pytest.raises(SetupError, match="another scope's history"):
            await call()
    with pytest.raises(IntegrityError, match="another scope"):
        await globex.count("c")
    assert (await acme.count("c"), await acme.aclose()) == (1, "closed")


class Counting(ListHistory):
    reads = 0

    async def get_messages(self, session_id, **kwargs):
        self.reads += 1
        return await super().get_messages(session_id)


async def test_a_turn_reads_the_history_once_unless_it_may_repeat_it(vault):
    def turn(history, text):
        return Agent(client=ScriptedClient(), context_providers=[history]).run(
            text, session=AgentSession(session_id="c")
        )

    history = Protection(vault, scope="acme").wrap(bare := Counting(store_outputs=False))
    await history.save_messages("c", [Message("user", ["one"])])
    for text, reads in (("two", 1), ("three", 1), ("three", 2)):
        bare.reads = 0
        await turn(history, text)
        assert bare.reads == reads
    assert [message.text for message in await history.get_messages("c")] == ["one", "two", "three", "three"]
    bare.load_messages = False
    with pytest.raises(IntegrityError, match="another scope"):
        await turn(Protection(vault, scope="globex").wrap(bare), "four")


async def start_turn(history, text):
    """Run a turn's first hook, and return a function that runs its last."""
    context = SessionContext(session_id="c", input_messages=[Message("user", [text])])
    arguments = {"agent": None, "session": AgentSession(session_id="c"), "context": context, "state": {}}
    await history.before_run(**arguments)
    return lambda: history.after_run(**arguments)


async def test_a_turn_reads_again_if_the_history_was_used_meanwhile(vault):
    acme, globex = (Protection(vault, scope=scope).wrap(bare) for bare in [Counting()] for scope in ("acme", "globex"))
    await acme.save_messages("c", [Message("user", ["one"])])
    ends = [await start_turn(acme, "sent twice") for _ in range(2)]
    acme.reads = 0
    for end in ends:
        await end()
    assert acme.reads == 2

    end = await start_turn(acme, "late")
    await acme.clear("c")
    await globex.save_messages("c", [Message("user", ["theirs"])])
    with pytest.raises(IntegrityError, match="another scope"):
        await end()
    assert [message.text for message in await globex.get_messages("c")] == ["theirs"]


def test_a_wrapped_in_memory_history_still_counts_as_one(vault):
    kinds = [
        isinstance(Protection(vault).wrap(each), InMemoryHistoryProvider)
        for each in (InMemoryHistoryProvider(), ListHistory())
    ]
    assert kinds == [True, False]
