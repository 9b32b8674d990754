"""Readable mode (`encrypt_state=False`): only secrets and what looks like a credential move into the payload."""

from .move import put_back
from .search import Search
