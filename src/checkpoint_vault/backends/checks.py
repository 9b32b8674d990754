"""Checks that the built-in back ends share."""

from ..errors import SetupError


def closed_error(location: object) -> SetupError:
    return SetupError(f"The vault at {location} is closed. Keep it open for as long as its wrappers are in use.")
