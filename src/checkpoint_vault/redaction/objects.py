"""How pickle sees an object."""

import copyreg
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

ATOMS = frozenset({type(None), bool, int, float})
BY_NAME = (type, FunctionType, ModuleType)
"""Code, which no storage writes out. It is passed along as it is."""

PROTOCOL = 4
"""Under protocol 5, buffers would be written without passing as `bytes`, where copies of secrets are looked for."""


def reduce_object(value: object) -> str | tuple[Any, ...] | None:
    """Return what pickle would store: a global's name, a recipe, or `None` if it refuses the object."""
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        return reducer(value) if reducer else value.__reduce_ex__(PROTOCOL)
    except RecursionError:
        raise
    except Exception:
        return None


def instance_fields(value: object) -> dict[str, Any]:
    """Return the attributes in an object's `__dict__` and slots."""
    fields = {}
    for cls in type(value).__mro__:
        if "__slots__" in vars(cls):
            for name, slot in vars(cls).items():
                if type(slot) is MemberDescriptorType:
                    try:
                        fields[name] = slot.__get__(value)
                    except AttributeError:
                        continue
    try:
        return fields | dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return fields
