"""`FolderSource`: reads a store's folder as files, and works out which records those files still need."""

import contextlib
import dataclasses
import re
import secrets
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ..._files import TEMPORARY_PREFIX, retry_if_locked, sync, sync_folders, write_new
from ...stores import folder_identity, owning_identity
from ...vault import CheckedBackend, Label
from ..kinds import KINDS
from ..records import Problem, stored_label
from .documents import DAMAGED, WHOLE_FILE, StoredDocument, parse_stored
from .files import SUFFIXES, File, examine, is_todo_name, read_file
from .source import Source, Stored, Verdict

TOKEN_SIZE = 32
"""The length of a folder's token: the content of its id file, and the part of its identity that survives copying."""
_JOURNAL = ".checkpoint-vault-pruned-"
"""The name prefix of a journal: a file that lists the records whose documents `prune` has removed, or is about to."""
_FRAMEWORKS_TEMPORARY = re.compile(r"\.(.*[.-])?[0-9a-f]{32}\.tmp")


class FolderSource(Source):
    """A store whose documents are read directly from the files in the folder `root`, as one walk found them.

    `top` is the folder that the command was given: `root`, or a folder above it. `files` are this store's files.
    `below` are the files of other stores nested inside it, and serve only to keep the records that they refer to.
    """

    root: Path

    def __init__(self, root: Path, top: Path, files: list[File], below: list[File], backend: CheckedBackend) -> None:
        super().__init__(backend)
        self.root, self.name, self.places = root, str(root), None
        self.identity, self._top = owning_identity(root), top.resolve()
        self.token = folder_identity(root)[:TOKEN_SIZE]
        self._journals = [file for file in files if file.path.name.startswith(_JOURNAL)]
        self._files = {self._key(file.path): file for file in files if not file.path.name.startswith(_JOURNAL)}
        self.mentions = Counter(id_ for file in (*self._files.values(), *below) for id_ in file.mentions)
        self._unopened = [file.path for file in (*files, *below) if file.is_unopened]
        self.is_whole = not self._unopened
        self._stored = {key: stored for key, file in self._files.items() if (stored := self._as_stored(file))}
        self._is_file_store = self._holds_only_text()
        if self._is_file_store:  # an agent may write files of any name and content, so only a marker shows a document
            self._stored = {key: each for key, each in self._stored.items() if self._is_marked_or_unopened(key)}
        self._has_documents = any(not stored.problem for stored in self._stored.values())
        # FileSessionStore moves a damaged session aside as `.<name>.<hex>.corrupt`.
        self._set_aside = {key[1:].rsplit(".", 2)[0] for key in self._files if key.endswith(".corrupt")}
        self._removed: set[str] = set()
        self._synced: set[Path] = set()

    def documents(
        self, kinds: Collection[str] | None = None, workflows: Collection[str] = (), *, every_scope: bool = False
    ) -> Iterator[Stored]:
        for key, stored in self._stored.items():
            possible = [kind for kind in kinds or () if stored.kind in (kind, DAMAGED) and self._may_hold(kind, key)]
            is_asked = (kinds is None or possible) and (not workflows or stored.workflow in (*workflows, ""))
            if is_asked and (every_scope or not self.is_elsewhere(stored)):
                yield self._with_shown_name(stored)

    def key_of(self, label: Label) -> str:
        return label.location.file

    def look_again(self, stored: Stored) -> Stored:
        file = examine(self.root / stored.key)
        if now := file and self._as_stored(file):
            return self._with_shown_name(now)
        return Stored(stored.key, stored.shown, stored.kind, stored.id, is_absent=True)

    def read(self, stored: Stored) -> StoredDocument | None:
        try:
            return parse_stored(read_file(self.root / stored.key))
        except OSError:
            return None

    def was_written_for(self, stored: Stored, label: Label) -> bool:
        name = f"{label.owner.id}.json" if label.owner.kind == "checkpoint" else label.location.file
        # A store that has lost its id file may lie below the folder that is checked.
        is_in_place = not name or f"/{stored.key}".lower().endswith(f"/{name}".lower())
        return is_in_place and label.owner.workflow == stored.workflow

    def can_judge(self, label: Label) -> bool:
        """Return True if this folder's files can be trusted to show whether the record is still needed.

        The folder must own the record, and must not be empty: an empty folder's files may only have been moved for a
        while.
        """
        return self.owns(label) and (self._has_documents or (label.owner.kind == "file" and bool(self._files)))

    def has_earlier_identity(self, record_id: str, label: Label) -> bool:
        """Return True if the record was written for this folder before the folder's identity changed.

        A restore or a `chown` changes the identity. For a copied folder, the earlier identity is that of the original.
        """
        written_for, key = label.location
        if written_for in ("", self.identity) or written_for.startswith("name:") or not self.covers(label):
            return False
        # A restore may also have lost the id file, which is hidden.
        return written_for[:TOKEN_SIZE] == self.token or (
            key in self._stored and record_id in self._stored[key].records
        )

    def verdict(self, record_id: str, label: Label, before: float) -> Verdict:
        if not self.can_judge(label) or label.created >= before or not self._is_unreferenced(record_id, label):
            return Verdict.NEEDED
        try:
            modified = (self.root / label.location.file).lstat().st_mtime
        except FileNotFoundError:
            is_dropped = folder_identity(self.root) == self.identity
        except (OSError, ValueError):
            is_dropped = False
        else:
            is_dropped = modified < before and self._is_overwritten(record_id, label)
        return Verdict.DROPPED if is_dropped else Verdict.NEEDED

    def make_durable(self, label: Label) -> None:
        path = self.root / label.location.file
        for place in (path, *(self.root / parent for parent in Path(label.location.file).parents)):
            if place not in self._synced:
                with contextlib.suppress(FileNotFoundError):
                    sync(place)
                    self._synced.add(place)

    def obstacle(self, stored: Stored) -> Problem | None:
        if (self.root / stored.key).resolve().is_relative_to(self._top):
            return None
        detail = "It is outside the folder, and was reached through a link. Give the folder that it is really in."
        return Problem("linked-file", stored.shown, detail)

    def remove(self, stored: Stored, *, dry_run: bool) -> Problem | None:
        path = self.root / stored.key
        if not dry_run:
            try:
                retry_if_locked(path.unlink)(missing_ok=True)
            except OSError as error:
                return Problem("not-removed", stored.shown, f"{error.strerror}. Fix that, and run the command again.")
            if stored.kind == "todos" and path.parent != self.root:
                with contextlib.suppress(OSError):  # the folder is named after the session, and may hold other lists
                    path.parent.rmdir()
        self._removed.add(stored.key)
        self.mentions.subtract(self._files[stored.key].mentions)
        return None

    def plain_files(self) -> list[Stored]:
        if not (self._is_file_store or "file" in dict(self.places or ())):
            return []
        keys = (key for key, file in self._files.items() if not file.path.name.startswith(TEMPORARY_PREFIX))
        return [Stored(key, str(self.root / key), "file", key) for key in keys if key not in self._stored]

    def sync(self) -> None:
        sync_folders(self.root)

    def is_released(self, record_id: str, label: Label) -> bool:
        key = label.location.file
        return self._is_unreferenced(record_id, label) and (key in self._removed or key not in self._files)

    def note_removal(self, record_ids: Collection[str], *, dry_run: bool) -> Collection[str]:
        earlier = [id_ for file in self._journals for id_ in file.mentions]
        if record_ids and not dry_run:
            path = self.root / f"{_JOURNAL}{secrets.token_hex(8)}"
            # On a full disk the files must go all the same. If this run is then killed, `gc` removes their records.
            with contextlib.suppress(OSError):
                write_new(path, "\n".join(record_ids).encode())  # a partial write only lists fewer records
                sync(path)
                sync(self.root)
            self._journals.append(File(path))
        return earlier

    def end_removal(self) -> None:
        for file in self._journals:
            retry_if_locked(file.path.unlink)(missing_ok=True)
        sync(self.root)  # also with no journal, as a killed run may have removed one

    def leftovers(self, before: float) -> Mapping[Path, frozenset[str]]:
        found = {}
        for file in self._files.values():
            records = file.stored.records if file.stored else frozenset()
            is_frameworks = bool(records) and not file.is_text and _FRAMEWORKS_TEMPORARY.fullmatch(file.path.name)
            if file.path.name.startswith(TEMPORARY_PREFIX) or is_frameworks:
                with contextlib.suppress(OSError):
                    if file.path.lstat().st_mtime < before and file.path.resolve().is_relative_to(self._top):
                        found[file.path] = records
        return found

    def was_never_stored(self, record_id: str, label: Label, leftovers: Collection[Path]) -> bool:
        """Return True if the record is left from a save that never finished.

        That is so if only the temporary files in `leftovers` refer to the record, and the file at its document's path,
        if there is one, is not damaged.
        """
        key = label.location.file
        count = sum(record_id in self._files[self._key(path)].mentions for path in leftovers)
        is_whole = key not in self._stored or not self._stored[key].problem
        return self.is_whole and is_whole and self.mentions[record_id] == count and key not in self._set_aside

    def notes(self) -> list[str]:
        unopened = (f"{path} cannot be opened and may need any record, so all are kept." for path in self._unopened)
        return [*super().notes(), *unopened]

    def _key(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _as_stored(self, file: File) -> Stored | None:
        """Return the file as a document of this store, or `None` if it is somebody else's file in a subfolder."""
        stored, key = file.stored, self._key(file.path)
        if stored is None:
            return None
        is_nested = "/" in key
        if is_nested and not (file.is_marked or file.is_unopened or stored.kind == "todos" or is_todo_name(file.path)):
            return None
        is_live = file.is_text or file.is_unopened or key.endswith(SUFFIXES)
        is_live &= not (is_nested and stored.kind in WHOLE_FILE) and not file.path.name.startswith(TEMPORARY_PREFIX)
        return dataclasses.replace(stored, key=key, is_live=is_live)

    def _with_shown_name(self, stored: Stored) -> Stored:
        """Return the document with the name that reports show for it.

        A checkpoint that was reached through a wrapper is shown by its id, and not by its path.
        """
        by_id = self.places is not None and self._may_hold("checkpoint", stored.key)
        if by_id and all(kind == "checkpoint" for kind, _ in self.places or ()):
            return dataclasses.replace(stored, shown=stored.key.removesuffix(".json"))
        return stored

    def _may_hold(self, kind: str, key: str) -> bool:
        """Return True if the command works on this kind here, and the file at `key` could be of that kind."""
        is_asked = self.places is None or any(kind == its for its, _ in self.places)
        is_text = key in self._files and self._files[key].is_text
        return is_asked and not is_text and re.fullmatch(KINDS[kind].file_name or "(?!)", key) is not None

    def _is_marked_or_unopened(self, key: str) -> bool:
        return self._files[key].is_marked or self._files[key].is_unopened

    def _holds_only_text(self) -> bool:
        """Return True if this is the root of an agent's file store, and of no other store."""
        protected = [each for each in self._stored.values() if each.records and each.is_live and not each.problem]
        labels = ((each.key, stored_label(self._backend, id_)) for each in protected for id_ in each.records)
        return all(each.kind == "file" for each in protected) and any(
            label and label.location.file == key for key, label in labels
        )

    def _is_unreferenced(self, record_id: str, label: Label) -> bool:
        """Return True if it is certain that no file in the folder refers to the record."""
        return self.is_whole and self.mentions[record_id] <= 0 and label.location.file not in self._set_aside

    def _is_overwritten(self, record_id: str, label: Label) -> bool:
        """Return True if a later save has overwritten the record's document, so that the record is no longer needed.

        This takes evidence of the later save, because a damaged file can still parse and refer to no record, or to the
        wrong one.
        """
        if (seen := self._stored.get(label.location.file)) is None:
            return False
        now = self.look_again(seen)  # a worker may have written it again since the pass
        if now.is_absent or now.problem or record_id in now.records:
            return False
        if not now.records:
            return now.kind in WHOLE_FILE
        successors = [stored_label(self._backend, successor) for successor in now.records]
        labels = [its for its in successors if its and its.location.file == label.location.file]
        # A history that was cut short at the end of a line still parses, but has no later message.
        is_later = now.kind in WHOLE_FILE or any(its.created > label.created for its in labels)
        return len(labels) == len(successors) and is_later
