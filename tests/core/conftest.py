import pytest
from agent_framework import InMemoryCheckpointStorage

from checkpoint_vault import VaultedCheckpointStorage


@pytest.fixture(params=["file", "memory", "file-encrypted", "memory-encrypted"])
def any_storage(request, bare, vault):
    inner = bare if request.param.startswith("file") else InMemoryCheckpointStorage()
    return VaultedCheckpointStorage(inner, vault, encrypt_state=request.param.endswith("encrypted"))


@pytest.fixture(params=[False, True], ids=["readable", "encrypted"])
def encrypt_state(request):
    return request.param


@pytest.fixture
def in_memory(vault):
    return VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault)


@pytest.fixture
def readable(bare, vault):
    return VaultedCheckpointStorage(bare, vault, encrypt_state=False)
