"""Nodes that describe stored objects without building them. The readers return these, lists and scalars."""

from dataclasses import dataclass, field


@dataclass(eq=False, repr=False, slots=True)
class Table:
    """A mapping whose keys are never hashed, and whose repeated keys are all kept."""

    pairs: list[tuple[object, object]]

    def get(self, name: str) -> object:
        return next((value for key, value in reversed(self.pairs) if isinstance(key, str) and key == name), None)


@dataclass(eq=False, repr=False, slots=True)
class Global:
    """A class or function that a pickle refers to by name. Nothing is imported."""

    module: str
    name: str


@dataclass(eq=False, repr=False, slots=True)
class Instance:
    """Describes a pickled object. Unpickling would call `maker.__new__` if `allocated` is True, and `maker` if not."""

    maker: object
    arguments: object
    allocated: bool = False
    keywords: object = None
    states: list[object] = field(default_factory=list)
    items: list[object] = field(default_factory=list)
    pairs: list[tuple[object, object]] = field(default_factory=list)
