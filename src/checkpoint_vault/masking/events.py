"""The mask for libraries that pass an event, as a nested dict, to a function: structlog and Sentry."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from ..detect import WITHHELD
from ..vault import Vaults, indexes_of
from .data import DataMasker
from .exceptions import is_exc_info


def processor(vault: Vaults) -> Callable[..., Any]:
    """Return a function that takes an event and returns it masked. The application's own objects are not changed.

    It serves as a structlog processor, which belongs just before the renderer, and as Sentry's `before_send` and
    `before_send_log`. If masking fails, structlog's fields are withheld and Sentry's event is dropped.
    """
    indexes_of(vault)

    def mask_event(*arguments: Any) -> Any:
        is_structlog = len(arguments) == 3  # it passes (logger, method, event), and Sentry passes (event, hint)
        event = arguments[2 if is_structlog else 0]
        try:
            if is_structlog and isinstance(event, Mapping) and event.get("exc_info"):
                event = {**event, "exc_info": _exc_info(event["exc_info"])}
            masker = DataMasker(indexes_of(vault), [], event)
            masked = masker.value(event)
            if is_structlog and isinstance(event, Mapping) and is_exc_info(info := event.get("exc_info")):
                masked["exc_info"] = masker.exc_info(info)  # even a clean one, since renderers print its variables
        except Exception:
            if not is_structlog:
                return None
            return {key: WITHHELD for key in event if key != "exc_info"} if isinstance(event, Mapping) else WITHHELD
        return masked

    return mask_event


def _exc_info(given: object) -> object:
    """Return the exception that structlog's `exc_info` field means, in the form of `sys.exc_info`."""
    if isinstance(given, BaseException):
        return type(given), given, given.__traceback__
    return given if isinstance(given, tuple) else sys.exc_info() if sys.exception() else None
