"""Against gnome-keyring. Each client is a process of its own, since `keyring` chooses its back end once."""

import os
import subprocess
import sys

import pytest

from tests.servers.secret_service import SecretService

RACE = """
import multiprocessing, sys
from checkpoint_vault.vault.vault import Vault
from checkpoint_vault.keys import KeyringKey

def race(number):
    barrier.wait()
    key = KeyringKey("app", timeout=60)
    made = key.create_if_absent()
    Vault(f"{sys.argv[1]}/{number}.db", key=key, create=True).close()
    return made

fork = multiprocessing.get_context("fork")
barrier = fork.Barrier(8)
with fork.Pool(8) as pool:
    print(sum(pool.map(race, range(8), 1)))
for number in range(8):
    Vault(f"{sys.argv[1]}/{number}.db", key="keyring:app", create=True).close()
"""

OPEN = """
import sys
from checkpoint_vault.vault.vault import Vault
try:
    Vault(f"{sys.argv[1]}/vault.db", key="keyring:app", create=True).close()
    print("opened")
except Exception as error:
    print(repr(error))
"""


@pytest.fixture
def service():
    with SecretService() as service:
        yield service


@pytest.fixture
def run(service, tmp_path):
    def run(code, **environment):
        environment = {**os.environ, **service.environment, **environment}
        done = subprocess.run(
            [sys.executable, "-c", code, tmp_path], env=environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def test_eight_racing_processes_end_up_with_one_key(service, run):
    assert run(RACE) == "1"
    assert service.count() == 1


def test_a_locked_keyring_says_so_and_gets_no_key(service, run):
    service.lock()
    assert run(OPEN).startswith("KeyDeniedError('The OS keyring is locked")
    assert service.count() == 0


def test_a_hung_keyring_times_out_and_lets_the_process_exit(service, run):
    with service.outage():
        assert "did not answer within 5 s" in run(OPEN)
    assert service.count() == 0
    assert run(OPEN, PYTHON_KEYRING_BACKEND="keyring.backends.chainer.ChainerBackend") == "opened"
    assert service.count() == 1
