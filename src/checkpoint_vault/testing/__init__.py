"""Contract tests for back ends and key providers. Subclass one as `Test...`, and override its factory fixture."""

from .backends import VaultBackendContract
from .keys import KeyProviderContract

__all__ = ["KeyProviderContract", "VaultBackendContract"]
