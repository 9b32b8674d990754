"""What becomes of the objects in a checkpoint or session. That depends on what the wrapped storage does with them."""

import abc
from collections.abc import Collection, Sequence

from agent_framework import Message

from .._text import utf8
from .entries import PACKED, Entry
from .matcher import Matcher
from .messages import copy_message
from .objects import reduce_object
from .packs import Pack, cannot_restore, make_pack, open_pack
from .probe import Probe
from .reach import clean_objects
from .slots import Slots

# One pickle is much cheaper than many, so objects are probed in groups, and singly only after a find.
_GROUP = 32


Settled = tuple[object, bool]
"""An object as it was when it was captured, and whether it is sensitive. If so it must be stowed."""


class Stowage(abc.ABC):
    """Made before the first `await`. `secrets` and `latent` are as for `Probe`."""

    def __init__(self, probes: Sequence[Probe]) -> None:
        self.probes = probes
        self.secrets = [secret for probe in probes for secret in probe.secrets]
        self.latent = [secret for probe in probes for secret in probe.latent]
        self.packs: list[Pack] = []

    @abc.abstractmethod
    def settle(self, matcher: Matcher) -> dict[int, Settled]:
        """Return each object, by the id of the original."""

    @abc.abstractmethod
    def stow(self, values: Sequence[object], slots: Slots) -> list[str]:
        """Return a reference for each of the settled `values`."""

    def _pack(self, values: Sequence[object], slots: Slots, shared: Collection[int] = ()) -> list[str]:
        pack = _checked_pack(values, slots, shared)
        digest, number = pack.digest, len(self.packs)
        self.packs.append(pack)
        return [slots.add(Entry(PACKED, digest, position=(number, item)), value) for item, value in enumerate(values)]


class Pickled(Stowage):
    """For a storage that pickles each object by itself."""

    def __init__(self, objects: Sequence[object]) -> None:
        self._messages: dict[int, Message] = {}
        texts: list[str] = []
        others = []
        for value in objects:
            if type(value) is Message and (copy := copy_message(value, texts)) is not None:
                self._messages[id(value)] = copy
            else:
                others.append(value)
        self._text = "\0".join(texts)
        super().__init__([Probe(others[at : at + _GROUP]) for at in range(0, len(others), _GROUP)])

    def settle(self, matcher: Matcher) -> dict[int, Settled]:
        suspect = matcher.may_occur_in(utf8(self._text))
        settled: dict[int, Settled] = {
            identity: (copy, suspect and Probe([copy]).is_sensitive(matcher))
            for identity, copy in self._messages.items()
        }
        for probe in self.probes:
            suspect = probe.is_sensitive(matcher)
            for original, copy in zip(probe.objects, probe.snapshot(), strict=True):
                sensitive = suspect and (len(probe.objects) == 1 or Probe([copy]).is_sensitive(matcher))
                settled[id(original)] = (copy, sensitive)
        return settled

    def stow(self, values: Sequence[object], slots: Slots) -> list[str]:
        return [reference for value in values for reference in self._pack([value], slots)]


class InMemory(Stowage):
    """For a storage that deep-copies, and so keeps what objects share. `skeleton` has the plain containers' ids."""

    def __init__(self, objects: Sequence[object], skeleton: Collection[int]) -> None:
        super().__init__([Probe(objects)] if objects else [])
        self._skeleton = skeleton
        self._clean: dict[int, object] = {}

    def settle(self, matcher: Matcher) -> dict[int, Settled]:
        objects = [value for probe in self.probes for value in probe.objects]
        if not any(probe.is_sensitive(matcher) for probe in self.probes):
            return {id(value): (value, False) for value in objects}
        self._clean = clean_objects(objects, matcher)
        return {id(value): (value, id(value) not in self._clean) for value in objects}

    def stow(self, values: Sequence[object], slots: Slots) -> list[str]:
        shared = {id(value) for value in self._clean.values() if _may_be_shared(value)}
        return self._pack(values, slots, shared.union(self._skeleton) - set(map(id, values))) if values else []


def _may_be_shared(value: object) -> bool:
    """A handle, such as a lock or a file, is left for the pack to refuse."""
    return isinstance(value, dict | list) or (not isinstance(value, str | bytes) and reduce_object(value) is not None)


def _checked_pack(values: Sequence[object], slots: Slots, shared: Collection[int]) -> Pack:
    pack = make_pack(values, slots, shared)
    try:
        open_pack(pack, slots.originals.__getitem__)
    except Exception as error:
        for value in values if len(values) > 1 else ():
            _checked_pack([value], slots, shared)
        raise cannot_restore(values[0], error) from None
    return pack
