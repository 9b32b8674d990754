"""The error that the built-in back ends raise when they are used after `close`."""

from ..errors import SetupError


def closed_error(location: object) -> SetupError:
    return SetupError(f"The vault at {location} is closed. Keep it open for as long as its wrappers are in use.")
