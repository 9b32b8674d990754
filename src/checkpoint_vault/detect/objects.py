"""What a pickled object's nodes mean: its attributes, and whether it is a secret object."""

from .detector import Hint, class_hint, hint_of
from .limits import Budget
from .nodes import Global, Instance, Table

_PYDANTIC_PARTS = ("__dict__", "__pydantic_extra__", "__pydantic_private__")


class Parts:
    """An instance taken apart. `secret` holds its value if it is a secret object, and is otherwise empty."""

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
        """A pickle names a class but not its bases, so subclasses are told by their layout and their name."""
        name = self.maker.name[-100:] if isinstance(self.maker, Global) else ""
        named_secret = bool(class_hint(name))
        telling = named_secret or hint_of(name) is not Hint.NONE
        for index, (key, value) in enumerate(self.attributes):
            if key == "_secret_value" or (key == "_value" and named_secret):
                del self.attributes[index]
                return [value]
        for index, (key, value) in enumerate(self._slots):
            if key == "_value" and isinstance(value, str) and (telling or len(self._slots) == 1):
                del self._slots[index]
                return [value]
        match self.arguments:
            # Up to core 1.17 a SecretString was a str. An enum member looks alike, but is called, not allocated.
            case [str() | bytes() as value] if named_secret or (telling and self.allocated):
                self.arguments = None
                return [value]
        return []
