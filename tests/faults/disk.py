"""What a power cut can leave of a folder tree.

Syncing a file makes its content durable, and syncing a folder its names. Every other change may be lost or kept, each
by itself: a file can have any content that it has had since its last sync, and a folder any subset of its changes of
names. A rename within one folder is one change. A SQLite commit counts as a sync, if its connection is set to make one.
"""

import dataclasses
import itertools
import math
import os
import stat

from tests.faults.scene import Entry

_listdir = os.listdir


@dataclasses.dataclass(frozen=True)
class _Node:
    """`changes` are a file's contents, or a folder's `{name: inode or None}`, since it was `durable`."""

    durable: bytes | dict
    now: bytes | dict
    changes: tuple = ()
    mode: int = 0
    modified: int = 0


class Disk:
    """A listener that follows the writes under `root`, and adds a `Cut` to `cuts` before each.

    What is there at first is durable. `promised` returns what must hold at that moment.
    """

    def __init__(self, root, promised):
        self.cuts, self._root, self._promised = [], str(root), promised
        self._nodes, self._descriptors = {}, {}
        self._top = self._scan(self._root)
        for inode in self._nodes:
            self._sync(inode)

    def __call__(self, write):
        if write.layer == "sqlite":
            return write.make()
        self.cut()
        result = write.make()
        self._scan(self._root)
        if write.name == "fsync":
            self._sync(os.fstat(write.target).st_ino)
        elif write.layer == "database" and write.target.execute("PRAGMA synchronous").fetchone()[0] >= 2:
            path = write.target.execute("PRAGMA database_list").fetchone()[2]
            for synced in (path, os.path.dirname(path)):  # SQLite syncs the folder for its journal's sake
                self._sync(os.stat(synced).st_ino)
        return result

    def cut(self):
        known = dict(self._nodes)
        self._scan(self._root)
        for inode, node in self._nodes.items():
            unseen = inode not in known or node.now != known[inode].now
            assert not unseen or node.now[:6] == b"SQLite", "a write got past the hooks"
        self.cuts.append(Cut(self._root, self._top, dict(self._nodes), self._promised()))

    def listdir(self, path="."):
        """Hide the descriptors held here, or the product would take an empty file for a database that is open."""
        hidden = set(map(str, self._descriptors.values())) if path == "/dev/fd" else ()
        return [name for name in _listdir(path) if name not in hidden]

    def close(self):
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def _sync(self, inode):
        if node := self._nodes.get(inode):  # or it is a folder above the root
            self._nodes[inode] = dataclasses.replace(node, durable=node.now, changes=())

    def _scan(self, path):
        status = os.stat(path)
        inode, is_folder = status.st_ino, stat.S_ISDIR(status.st_mode)
        if inode not in self._nodes:
            self._descriptors[inode] = os.open(path, os.O_RDONLY)  # so that no other file gets this inode
            self._nodes[inode] = _Node(*[{} if is_folder else b""] * 2)
        node = self._nodes[inode]
        if is_folder:
            names = sorted(name for name in os.listdir(path) if not name.endswith("-journal"))
            now = {name: self._scan(os.path.join(path, name)) for name in names}
            change = {name: now.get(name) for name in {**node.now, **now} if now.get(name) != node.now.get(name)}
            changes = [change] if change else []
        else:
            now = os.pread(self._descriptors[inode], status.st_size, 0)
            changes = [now] if now != node.now else []
            if changes and now.startswith(node.now):
                changes.insert(0, now[: (len(node.now) + len(now)) // 2])
        self._nodes[inode] = _Node(
            node.durable, now, (*node.changes, *changes), stat.S_IMODE(status.st_mode), status.st_mtime_ns
        )
        return inode


@dataclasses.dataclass(frozen=True)
class Cut:
    root: str
    top: int
    nodes: dict
    promised: object

    def outcomes(self, chance, limit):
        """Yield every tree that the cut can leave.

        Where there are more than `limit`, yield the two extremes, all that differ from one by a single change, and
        `limit` more by `chance`.
        """
        sizes = {}
        for inode, node in self.nodes.items():
            if isinstance(node.now, dict):
                sizes |= {(inode, number): 2 for number in range(len(node.changes))}
            elif node.changes:
                sizes[inode] = len(node.changes) + 1
        if math.prod(sizes.values()) <= limit:
            choices = [dict(zip(sizes, each, strict=True)) for each in itertools.product(*map(range, sizes.values()))]
        else:
            extremes = [dict.fromkeys(sizes, 0), {key: size - 1 for key, size in sizes.items()}]
            choices = [each | {key: kept} for each in extremes for key in sizes for kept in range(sizes[key])]
            choices += [{key: chance.randrange(size) for key, size in sizes.items()} for _ in range(limit)]
        for kept in choices:
            yield self._tree(self.root, self.top, kept)

    def _tree(self, folder, inode, kept):
        names, tree = dict(self.nodes[inode].durable), {}
        for number, change in enumerate(self.nodes[inode].changes):
            names |= change if kept[inode, number] else {}
        for name, child in sorted((name, child) for name, child in names.items() if child):
            path, node = os.path.join(folder, name), self.nodes[child]
            if isinstance(node.now, dict):
                tree |= {path: Entry(None, node.mode), **self._tree(path, child, kept)}
            else:
                tree[path] = Entry((node.durable, *node.changes)[kept.get(child, 0)], node.mode, node.modified)
        return tree
