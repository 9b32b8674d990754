"""`scan` finds cleartext in files, and in stores that are reached through their wrappers."""

import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from ..._files import user_path
from ..._framework import encode_checkpoint_value
from ...detect import Detector, UnreadableError
from ...errors import SetupError, VaultError
from ...redaction import restoring
from ...vault import Vault
from ..access import command, opened_protectors
from ..records import known_values
from ..stored.reach import App, names_in, require_stores, surveyed, with_wrappers
from ..stored.source import Source, Stored
from ..stored.survey import Survey
from ..stored.wrapper import WrapperSource
from .documents import find_hits
from .files import scan_paths
from .report import Finding, ScanReport, Skipped, Unreadable

AnyPath = str | os.PathLike[str]

_CANNOT_LIST = "it cannot list its documents, so those of sessions that have no record were not reached"


@command("scan", count="scanned", instead="scan_storage")
def scan(
    paths: AnyPath | Iterable[AnyPath] = (),
    *,
    vault: Vault | None = None,
    app: App | None = None,
    scope: str | None = None,
) -> ScanReport:
    """Search stored state and text files for cleartext secrets. No file is unpickled, and no value is reported.

    A folder is searched with all its subfolders. With `vault`, the values that the vault holds are searched for too.
    `app` adds the application's stores: those of `scope`, or those of every scope that has records.
    """
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    given = [Path(user_path(path, "A path to scan")) for path in listed]
    require_stores(given, app, scope)
    if app is None:
        if not given:
            raise SetupError("There is nothing to scan. Give a file, a folder or --app.")
        return scan_paths(given, vault, _detector(vault))
    if vault is None:
        raise SetupError("--app needs --vault, whose records say which documents the stores have.")
    with surveyed(vault, None, [], recursive=False, app=app, scope=scope) as survey:
        return _scan(survey, vault, given, [])


@command("scan", count="scanned")
async def scan_storage(wrapper: object, workflow_names: Iterable[str] = ()) -> ScanReport:
    """Search a wrapper's documents, as they are stored, for cleartext secrets and for the values in its vault.

    `wrapper` may also be a list of wrappers. `workflow_names` limits the checkpoints to those workflows. A finding's
    `file` is a document's id, or a path in the store's folder.
    """
    vault, names = (await opened_protectors(wrapper))[0].vault, names_in(workflow_names)
    return await with_wrappers(wrapper, lambda survey: _scan(survey, vault, [], names))


def _detector(vault: Vault | None) -> Detector:
    return Detector([] if vault is None else [known_values(vault)])


def _scan(survey: Survey, vault: Vault, paths: list[Path], workflows: Collection[str]) -> ScanReport:
    """Search `paths` and the stores in `survey`, and merge the results into one report."""
    detector = _detector(vault)
    # A folder is searched whole, with its temporary files and modes, unless only some checkpoints are asked for.
    folders = [each for each in survey.folders if not workflows or "checkpoint" not in dict(each.places or ())]
    files = scan_paths([*paths, *(folder.root for folder in folders)], vault, detector)
    scanned, findings, unreadable, skipped = files.scanned, {*files.findings}, {*files.unreadable}, {*files.skipped}
    for source in (source for source in survey.sources if source not in folders):
        for stored in source.documents(["checkpoint"] if source.root else None, workflows, every_scope=True):
            if stored.is_absent:
                continue
            shown = "<withheld>" if detector.matches(stored.shown) else stored.shown
            try:
                for hit in find_hits(_bytes_of(source, stored), detector):
                    findings.add(Finding(shown, hit.path, hit.kind))
                scanned += 1
            except VaultError as error:
                reason = str(error) if isinstance(error, UnreadableError) else "it cannot be pickled for the search"
                unreadable.add(Unreadable(shown, reason))
        if isinstance(source, WrapperSource) and not source.can_list:
            skipped.add(Skipped(source.name, _CANNOT_LIST))
    return ScanReport(scanned, tuple(sorted(findings)), tuple(sorted(unreadable)), tuple(sorted(skipped)))


def _bytes_of(source: Source, stored: Stored) -> bytes:
    """Return the document as JSON bytes. Values that JSON cannot hold are embedded as pickles."""
    if stored.problem or (document := source.read(stored)) is None:
        raise UnreadableError("its store cannot load it")
    encoded = document.content if source.root else restoring(lambda: encode_checkpoint_value(document.content))
    return json.dumps(encoded, ensure_ascii=False).encode("utf-8", "backslashreplace")
