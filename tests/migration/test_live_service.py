"""A running service goes through every step of docs/guides/running-service.md, and all the way back."""

import contextlib
import os
import signal
from unittest import mock

from checkpoint_vault import maintenance
from tests.maintenance.helpers import At, die, exit_codes, forked
from tests.migration.live_service import BARE, CHATS, LIVE, PASSWORD, TENANTS, Service, tenant_of
from tests.support.data import MARKER, holds
from tests.support.platforms import needs_fork

DAY = 86400


def stored(service):
    """Return the bytes of the history, the sessions and the checkpoints, read past every wrapper."""
    rows = service.postgres.execute(service.database, "SELECT data::text FROM sessions")
    files = b"".join(path.read_bytes() for path in service.folder.glob("[!.]*.json"))
    return service.redis.everything("chat"), repr(rows).encode(), files


def migrate(service, step):
    """Migrate the folder and Redis beside all workers, and then the sessions of one paused tenant at a time."""
    for _ in range(5):
        report = service.command(maintenance.migrate, step, dry_run=False)
        if not any("Run `migrate` again" in problem.detail for problem in report.failed):
            break
    assert {(problem.kind, problem.subject) for problem in report.failed} == {
        ("not-stopped", "the session store name:sessions")
    }
    for tenant in TENANTS:
        with service.paused(tenant):
            before = {chat: service.ledger[chat].value for chat in LIVE}
            report = service.command(maintenance.migrate, step, tenant, stopped=True, dry_run=False)
            assert (report.failed, sorted(report.migrated)) == ([], [f"{tenant}-idle", f"{tenant}-old"])
            service.advance()
            assert [tenant_of(chat) for chat in LIVE if service.ledger[chat].value == before[chat]] == [tenant]


def migrate_until_killed(service):
    """It dies with the folder's lock held, and its fifth file written under a temporary name."""
    hook, real = At(die, 4), os.replace
    with mock.patch("os.replace", lambda *given, **named: hook("replace", "before") or real(*given, **named)):
        service.command(maintenance.migrate, 2, dry_run=False)


@needs_fork
def test_in_and_out_under_traffic(tmp_path, redis, postgres):
    with (
        contextlib.closing(Service(tmp_path, redis, postgres)) as service,
        redis.sdk.Redis.from_url(redis.url) as client,
    ):
        service.call(BARE, service.audit)
        [expiring] = client.keys("*acme-live*")
        client.expire(expiring, DAY)
        expires = client.pexpiretime(expiring)
        for step in (BARE, 1, 2):
            service.roll_out(step)
        assert [holds(data, PASSWORD.encode()) for data in stored(service)] == [True] * 3
        found = {finding.file for finding in service.command(maintenance.scan, 2).findings}
        assert found >= {*CHATS, *(str(service.folder / f"{chat}-0.json") for chat in CHATS)}

        with forked(lambda: migrate_until_killed(service)) as killed:
            assert exit_codes(killed) == [-signal.SIGKILL]
        assert {MARKER in (service.folder / f"{chat}-0.json").read_text() for chat in CHATS} == {True, False}
        service.advance()
        migrate(service, 2)

        service.roll_out(4)
        service.call(4, service.audit)
        scanned, verified = (service.command(function, 4) for function in (maintenance.scan, maintenance.verify))
        assert (scanned.findings, scanned.ok, verified.findings, list(verified.forms)) == ((), True, [], ["encrypted"])
        assert not any(holds(data, text) for data in stored(service) for text in (PASSWORD.encode(), b"Turn "))

        for step in (2, 1):
            service.roll_out(step)
        migrate(service, 1)
        service.roll_out(BARE)
        service.stop()
        service.call(BARE, service.audit)
        assert not any(MARKER.encode() in data for data in stored(service))
        assert [name for name in client.scan_iter() if client.ttl(name) != -1] == [expiring]
        assert 0 <= client.pexpiretime(expiring) - expires < 60_000
