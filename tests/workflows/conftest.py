import contextlib
import logging

import pytest
from agent_framework import FileCheckpointStorage

from checkpoint_vault import Vault, VaultedCheckpointStorage
from tests.support.data import assert_no_cleartext, records


@pytest.fixture(params=[False, True], ids=["readable", "encrypted"])
def encrypt_state(request):
    return request.param


@pytest.fixture
def start(tmp_path, folder, vault_path, key, encrypt_state, caplog):
    """`with start() as storage` is one life of the application. On leaving, every save has worked and none leaked."""

    @contextlib.contextmanager
    def start(*secrets, **options):
        errors = []
        with Vault(vault_path, key=key, create=True) as vault:
            yield VaultedCheckpointStorage(
                FileCheckpointStorage(folder),
                vault,
                encrypt_state=encrypt_state,
                on_save_error=lambda error, _: errors.append(error),
                **options,
            )
        assert errors == []
        logged = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
        assert [message for message in logged if "checkpoint" in message.lower()] == []
        assert records(vault_path), "nothing was protected"
        assert_no_cleartext(tmp_path, *secrets)

    return start
