"""A checkpoint storage and a session store in SQL, as users write them. The listing skips what it cannot decode."""

import contextlib
import pickle
import sqlite3

from agent_framework import SessionStore
from agent_framework.exceptions import WorkflowCheckpointException


class Table:
    def __init__(self, path):
        self.path = path
        self.sql("CREATE TABLE IF NOT EXISTS documents (id TEXT PRIMARY KEY, workflow TEXT, data BLOB)")

    def sql(self, statement, *parameters):
        with contextlib.closing(sqlite3.connect(self.path, isolation_level=None)) as db:
            return db.execute(statement, parameters).fetchall()

    def exists(self, id_):
        return bool(self.sql("SELECT 1 FROM documents WHERE id = ?", id_))

    def put(self, id_, workflow, document):
        self.sql("INSERT OR REPLACE INTO documents VALUES (?, ?, ?)", id_, workflow, pickle.dumps(document))

    def fetch(self, id_):
        rows = self.sql("SELECT data FROM documents WHERE id = ?", id_)
        return pickle.loads(rows[0][0]) if rows else None

    def damage(self, id_):
        self.sql("UPDATE documents SET data = x'00' WHERE id = ?", id_)

    async def delete(self, id_):
        return bool(self.sql("DELETE FROM documents WHERE id = ? RETURNING id", id_))


class SqlCheckpoints(Table):
    async def save(self, checkpoint):
        self.put(checkpoint.checkpoint_id, checkpoint.workflow_name, checkpoint)
        return checkpoint.checkpoint_id

    async def load(self, checkpoint_id):
        with contextlib.suppress(pickle.UnpicklingError):
            if checkpoint := self.fetch(checkpoint_id):
                return checkpoint
        raise WorkflowCheckpointException(f"No checkpoint found with ID {checkpoint_id}")

    async def list_checkpoint_ids(self, *, workflow_name):
        return [id_ for (id_,) in self.sql("SELECT id FROM documents WHERE workflow = ? ORDER BY id", workflow_name)]

    async def list_checkpoints(self, *, workflow_name):
        checkpoints = []
        for id_ in await self.list_checkpoint_ids(workflow_name=workflow_name):
            with contextlib.suppress(WorkflowCheckpointException):
                checkpoints.append(await self.load(id_))
        return checkpoints

    async def get_latest(self, *, workflow_name):
        return max(await self.list_checkpoints(workflow_name=workflow_name), key=lambda c: c.timestamp, default=None)


class SqlSessions(Table, SessionStore):
    async def get(self, session_id):
        return self.fetch(session_id)

    async def set(self, session_id, session):
        self.put(session_id, "", session)
