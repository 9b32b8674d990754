"""Checks that the built-in back ends share."""

from ..errors import SetupError


def check_timeout(seconds: float) -> None:
    if not 0 < seconds <= 86400:
        raise SetupError("The vault's timeout must be a number of seconds, above 0 and at most 86400.")


def closed_error(location: object) -> SetupError:
    return SetupError(f"The vault at {location} is closed. Keep it open for as long as its wrappers are in use.")
