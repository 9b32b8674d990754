"""What a wrapper passes on to a store that it does not know, and what an agent's turn costs such a history."""

from datetime import timedelta

import pytest
from agent_framework import Agent, AgentSession, InMemoryHistoryProvider, Message, SessionStore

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


async def test_a_method_that_could_store_or_show_documents_is_not_passed_on(vault):
    class Own(SessionStore):
        async def put_text(self, text):
            self._sessions["text"] = text

        async def note(self, text=""):
            self._sessions["note"] = text

        async def everything(self):
            return {"all": self._sessions}

        def ids(self):
            return list(self._sessions)

    bare = Own()
    plain, scoped = Protection(vault).wrap(bare), Protection(vault, scope="acme").wrap(bare)
    await plain.set("chat", AgentSession())
    assert (hasattr(plain, "put_text"), plain.ids()) == (False, ["chat"])
    with pytest.raises(TypeError):
        await plain.note("cleartext")
    with pytest.raises(SetupError, match="as they are stored"):
        await plain.everything()
    with pytest.raises(SetupError, match="every scope's"):
        scoped.ids()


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


def test_a_wrapped_in_memory_history_still_counts_as_one(vault):
    kinds = [
        isinstance(Protection(vault).wrap(each), InMemoryHistoryProvider)
        for each in (InMemoryHistoryProvider(), ListHistory())
    ]
    assert kinds == [True, False]
