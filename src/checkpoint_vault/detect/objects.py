"""Interprets the nodes of a pickled object: finds its attributes, and whether it is a wrapped secret."""

from .limits import Budget
from .names import argument_hint, attribute_hint
from .nodes import Global, Instance, Table

_PYDANTIC_PARTS = ("__dict__", "__pydantic_extra__", "__pydantic_private__")


class Parts:
    """The attributes and arguments of a pickled `Instance`.

    `secret` is a list with the object's value if it is a wrapped secret, and is otherwise empty.
    """

    def __init__(self, instance: Instance, budget: Budget) -> None:
        self._budget = budget
        self.maker, self.arguments, self.allocated = instance.maker, instance.arguments, instance.allocated
        match self.maker, self.arguments:
            # How protocols 0 and 1 spell `cls.__new__(cls, value)`.
            case Global(name="_reconstructor"), [cls, Global(), value]:
                self.maker, self.arguments, self.allocated = cls, [value], True
        self.attributes: list[tuple[object, object]] = []
        self.unnamed: list[object] = []
        self._slots: list[tuple[object, object]] = []
        for state in instance.states:
            self._add_state(state)
        self.secret = self._take_secret()
        self.attributes += self._slots

    def _add_state(self, state: object) -> None:
        match state:
            case Table():
                for key, value in self._pairs(state):
                    if key in _PYDANTIC_PARTS and isinstance(value, Table):
                        self.attributes += self._pairs(value)
                    elif key != "__pydantic_fields_set__":  # the field names over again
                        self.attributes.append((key, value))
            case [Table() | None as plain, Table() as slots]:
                self.attributes += self._pairs(plain) if plain else []
                self._slots += self._pairs(slots)
            case _:
                self.unnamed.append(state)

    def _pairs(self, table: Table) -> list[tuple[object, object]]:
        self._budget.spend(len(table.pairs))
        return table.pairs

    def _take_secret(self) -> list[object]:
        """Return a wrapped secret's value in a list, and remove it from the other parts. Return `[]` for no secret."""
        name = self.maker.name if isinstance(self.maker, Global) else ""
        for pairs, slots in ((self.attributes, 0), (self._slots, len(self._slots))):
            for index, (key, value) in enumerate(pairs):
                if (
                    isinstance(key, str)
                    and attribute_hint(name, key, slots=slots)
                    and (isinstance(value, str) or not slots)
                ):
                    del pairs[index]
                    return [value]
        match self.arguments:
            # Up to core 1.17 a SecretString was a str.
            case [str() | bytes() as value] if argument_hint(name, is_allocated=self.allocated):
                self.arguments = None
                return [value]
        return []
