"""Sources for config names. Each function returns a dict for `config=`; join several with `|`."""

from .sources import from_callable, from_env, from_files, from_keyring

__all__ = ["from_callable", "from_env", "from_files", "from_keyring"]
