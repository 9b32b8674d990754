"""What becomes of the objects in a checkpoint or session. That depends on what the wrapped storage does with them."""

import abc
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .entries import PACKED, Entry
from .matcher import Matcher
from .packs import Pack, cannot_restore, make_pack, open_pack
from .probe import Probe
from .reach import clean_objects
from .slots import Slots

# One pickle is much cheaper than many, so objects are probed in groups, and singly only after a find.
_GROUP = 32


class Settled(NamedTuple):
    """An object as it was when it was captured. If it is `sensitive` it must be stowed; if not, stored as it is."""

    value: object
    sensitive: bool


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
        super().__init__([Probe(objects[at : at + _GROUP]) for at in range(0, len(objects), _GROUP)])

    def settle(self, matcher: Matcher) -> dict[int, Settled]:
        settled = {}
        for probe in self.probes:
            suspect = probe.is_sensitive(matcher)
            for original, copy in zip(probe.objects, probe.snapshot(), strict=True):
                sensitive = suspect and (len(probe.objects) == 1 or Probe([copy]).is_sensitive(matcher))
                settled[id(original)] = Settled(copy, sensitive)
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
            return {id(value): Settled(value, False) for value in objects}
        self._clean = clean_objects(objects, matcher)
        return {id(value): Settled(value, id(value) not in self._clean) for value in objects}

    def stow(self, values: Sequence[object], slots: Slots) -> list[str]:
        shared = {id(value) for value in self._clean.values() if not isinstance(value, str | bytes)}
        return self._pack(values, slots, shared.union(self._skeleton) - set(map(id, values))) if values else []


def _checked_pack(values: Sequence[object], slots: Slots, shared: Collection[int]) -> Pack:
    pack = make_pack(values, slots, shared)
    try:
        open_pack(pack, slots.originals.__getitem__)
    except Exception as error:
        for value in values if len(values) > 1 else ():
            _checked_pack([value], slots, shared)
        raise cannot_restore(values[0], error) from None
    return pack
