"""One run of `migrate`: decides which documents to rewrite and whose they are, and builds the report."""

import contextlib
import functools
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path, PurePath

from ..._aead import sha256
from ..._files import why_wide
from ..._text import utf8
from ...detect import Detector, KnownValues, UnreadableError
from ...envelope import Marker
from ...errors import (
    RootKeyError,
    SetupError,
    UnprotectableError,
    VaultError,
    VaultUnavailableError,
    WorkflowCheckpointException,
)
from ...stores import FORMS, History, RedisHistory, form_of, make_file_private, make_folder_private, storage_errors
from ...vault import Role, is_current
from ..access import LONGEST_SAVE
from ..records import Problem, Tally, known_values
from ..scanning import find_hits, hits_in, stored_bytes
from ..scanning.files import WIDE_MODE, scan_found
from ..stored import Source, Stored, Survey
from ..stored.folder import FolderSource
from ..stored.wrapper import WrapperSource
from .histories import COPY, NOTE, finish_replacement
from .report import MigrateReport
from .rewrite import ChangedError, Rewrite
from .writers import Writers

_ATTEMPTS = 20
_SHORTEST = 8
_NO_OWNER = (
    "More than one scope may use this store, and nothing says whose these unprotected documents are: {}. Use --app, "
    "and give each wrapper a function that returns its scope's ids: wrap(store, ids=function). Name every scope with "
    "--scope. For a folder of one scope, --scope alone will do."
)
_NOT_STOPPED = (
    "A worker's write could be lost, as it cannot be swapped atomically. Stop its workers, and add --stopped."
)
_LEFTOVER = (
    "It holds cleartext, and is no document that can be rewritten. If it is a file store's, migrate that store's own "
    "folder with --files. Otherwise move it out of the folder."
)


class Migration:
    """One run of `migrate`. `stopped` says that no worker is running.

    If `workflows` is not empty, only those workflows' checkpoints are migrated.
    """

    def __init__(
        self, survey: Survey, writers: Writers, *, dry_run: bool, stopped: bool, workflows: Collection[str] = ()
    ) -> None:
        self._survey, self._writers, self._stopped, self._workflows = survey, writers, stopped, workflows
        self._report, self._forms = MigrateReport(dry_run), Counter[str]()
        self._ownerless, self._running = defaultdict[Source, Tally](Tally), dict[Source, None]()
        self._only_scopes: dict[Source, str | None] = {}
        self._checked_folders: set[Path] = set()

    def run(self) -> MigrateReport:
        survey, report = self._survey, self._report
        if any(not each.encrypt_state for source in survey.sources for each in self._writers.settings_of(source)):
            self._learn_credentials()
        for source in survey.sources:
            self._finish_killed_run(source)
        for source, stored in survey.own_documents():
            is_other = self._workflows and stored.parts and stored.workflow not in self._workflows
            if stored.is_live and stored.key not in (COPY, NOTE) and not is_other:
                failures = report.failed_count
                self._forms.update(filter(None, [self._migrate_or_fail(source, stored)]))
                if report.failed_count == failures:
                    self._make_private(source, stored)
        for source in survey.folders:
            self._finish_folder(source)
        of_stores = [
            *(Problem("no-owner", source.name, _NO_OWNER.format(ids)) for source, ids in self._ownerless.items()),
            *(Problem("not-stopped", source.name, _NOT_STOPPED) for source in self._running),
            *survey.findings,
        ]
        report.failed += of_stores
        report.failed_count += len(of_stores)
        report.forms, report.notes = dict(sorted(self._forms.items())), survey.notes
        return report

    def _finish_killed_run(self, source: Source) -> None:
        store = source.store if isinstance(source, WrapperSource) else None
        if self._stopped and isinstance(store, History) and not isinstance(store, RedisHistory) and store.can_remove:
            with storage_errors(f"read {source.name}"):
                self._survey.run(finish_replacement(store, dry_run=self._report.dry_run))

    def _learn_credentials(self) -> None:
        """Collect the credentials in all documents, so that readable mode also encrypts copies that no rule matches."""
        known: KnownValues = known_values(self._survey.vault)
        for _, stored in self._survey.own_documents():
            with contextlib.suppress(UnreadableError):
                for hit in find_hits(stored_bytes(stored), may_be_text=True):
                    known.add_copies(each for each in (hit.credential, hit.value) if len(each) >= _SHORTEST)
        self._writers.known.append(known)

    def _migrate_or_fail(self, source: Source, stored: Stored) -> str | None:
        """Migrate a document, and return the form that it has afterwards, or `None` if it was deleted meanwhile."""
        now: Stored | None = stored
        try:
            for _ in range(_ATTEMPTS):
                if now is None or self._survey.is_foreign(source, now):
                    return None
                with contextlib.suppress(ChangedError):
                    return self._migrate(source, now)
                now = source.read(stored.key)
            detail = "Workers keep saving it. Run `migrate` again."
        except (VaultUnavailableError, RootKeyError):
            raise
        except WorkflowCheckpointException as error:  # a storage's own error can quote the cleartext that it handled
            detail = str(error) if isinstance(error, VaultError) else "Its store cannot load or save it."
        self._report.count_failed(stored.shown, detail)
        return stored.form

    def _migrate(self, source: Source, stored: Stored) -> str:
        if stored.problem:
            raise UnprotectableError(stored.problem)
        settings = self._writers.settings_of(source)
        is_leaving = all(each.write_unprotected for each in settings)
        is_encrypting = all(each.encrypt_state and not each.write_unprotected for each in settings)
        is_current_now = self._is_current(stored)
        if (is_leaving and not stored.markers and stored.kind not in ("session", "checkpoint")) or (
            is_encrypting and is_current_now and stored.form == "encrypted"
        ):
            self._report.unchanged += 1
            return stored.form
        scope = self._survey.scope_in_key(source, stored) or self._survey.scope_of(stored)
        if scope is None and stored.markers:
            raise UnprotectableError("This vault lacks its records, or they are of more than one scope. Run `verify`.")
        scope = self._only_scope(source) if scope is None else scope
        has_owner = scope is not None
        scope = next(iter(source.protectors), ("", ""))[1] if scope is None else scope  # only to see if it must change
        protector = self._survey.run(self._writers.protector(source, stored, scope))
        rewrite = Rewrite(self._survey, source, stored, protector, self._id_of(stored))
        forms: list[str] = self._survey.run(rewrite.prepare(self._writers))
        is_same = is_current_now and forms == [form_of(part.marker) for part in stored.parts]
        if is_same and not (stored.form == "readable" and any(hits_in(stored, self._scanner))):
            self._report.unchanged += 1
            return stored.form
        rewrite.require_replaceable()
        if not has_owner:
            self._ownerless[source].add(stored.shown)
        elif isinstance(source, WrapperSource) and not isinstance(source.store, RedisHistory) and not self._stopped:
            self._running[source] = None
        else:
            if not self._report.dry_run:
                self._survey.run(rewrite.finish())
            self._report.count_migrated(stored.shown)
            return stored.form if self._report.dry_run else min(forms, key=FORMS.index)
        return stored.form

    def _is_current(self, stored: Stored) -> bool:
        """Return True if all of the document's markers are of format 2, and name a key that saves would use now."""
        if any(part.marker and not isinstance(part.marker, Marker) for part in stored.parts):
            return False
        keys = [self._survey.record(id_) for id_ in {marker.records[0] for marker in stored.markers}]
        return all(key and key.label.role is Role.KEY and is_current(key, self._survey.records.keys) for key in keys)

    def _only_scope(self, source: Source) -> str | None:
        """Return the scope of a store's unprotected documents, or `None` if more than one scope may use the store."""
        if source not in self._only_scopes:
            survey, known = self._survey, {place.scope for place in self._survey.places}
            scopes: set[str | None] = {scope for _, scope in source.protectors} | source.other_scopes
            # The folders that were given by their paths count as one, since one --scope stands for them all.
            together = [source] if source.protectors else [each for each in survey.sources if not each.protectors]
            if not source.protectors:
                is_unscoped = survey.scopes.is_everything and ("" in known or not known)
                scopes = {*survey.scopes.named, *[None] * len(survey.scopes.prefixes)} or {"" if is_unscoped else None}
            identities = {identity for each in together if each.root for identity in each.identities}
            scopes |= {place.scope for place in survey.places if place.identity in identities}
            scopes |= {scope for each in together for stored in each.documents() for scope in survey.scopes_of(stored)}
            # A scope's `ids` function gives all of its documents, so one that it left out is not that scope's.
            is_shared = any(callable(it.scope) or (it.scope and it.ids) for it in self._writers.settings_of(source))
            self._only_scopes |= dict.fromkeys(together, scopes.pop() if len(scopes) == 1 and not is_shared else None)
        return self._only_scopes[source]

    def _id_of(self, stored: Stored) -> str:
        """Return the id under which the document's wrapper loads it, which a file's name may show only as a hash."""
        if stored.kind == "checkpoint" and str(stored.routing["checkpoint_id"]) != stored.id:
            raise UnprotectableError("Its name is not its checkpoint id. Rename it, or delete it if it is a duplicate.")
        own = stored.routing.get("session_id", "")
        is_own = isinstance(own, str) and sha256(utf8(own)).hex() in str(stored.shown)
        if id_ := self._survey.id_of(stored) or (own if is_own else ""):
            return id_
        raise UnprotectableError(
            "Its store shows only a hash of its id. Use --app, and give its wrapper an `ids` function that returns it."
        )

    def _finish_folder(self, source: FolderSource) -> None:
        """Remove the temporary files of killed saves, and report other files in the folder that hold cleartext."""
        report, settings = self._report, self._writers.settings_of(source)
        if not report.dry_run:
            for path in source.leftovers(time.time() - LONGEST_SAVE):
                path.unlink(missing_ok=True)
            source.sync()  # a killed run may not have, and a power cut would then bring the cleartext back
        if source.other_files and not self._workflows and not any(each.write_unprotected for each in settings):
            found = scan_found(source.other_files, self._survey.vault, self._scanner)
            for file in dict.fromkeys(finding.file for finding in found.findings if finding.kind != WIDE_MODE):
                self._report.count_failed(file, _LEFTOVER)

    @functools.cached_property
    def _scanner(self) -> Detector:
        return Detector(self._writers.known or [known_values(self._survey.vault)])

    def _make_private(self, source: Source, stored: Stored) -> None:
        """Make a document's file and the folders above it private, unless a wrapper has `private_files=False`."""
        if source.root and all(each.private_files for each in self._writers.settings_of(source)):
            for folder in (source.root / parent for parent in reversed(PurePath(stored.key).parents)):
                if folder not in self._checked_folders:
                    self._checked_folders.add(folder)
                    self._tighten(folder)
            self._tighten(source.root / stored.key)

    def _tighten(self, path: Path) -> None:
        try:
            if why_wide(path):
                if not self._report.dry_run:
                    (make_folder_private if path.is_dir() else make_file_private)(path)
                self._report.count_tightened(str(path))
        except FileNotFoundError:
            return
        except (OSError, SetupError) as error:
            reason = getattr(error, "strerror", error)
            self._report.count_failed(str(path), f"Other users can access it, and it cannot be made private. {reason}")
