"""Readable mode (`encrypt_state=False`): only secrets and likely credentials are encrypted. The rest stays readable."""

from .move import put_back
from .search import Search
