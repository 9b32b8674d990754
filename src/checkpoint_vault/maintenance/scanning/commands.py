"""`scan` finds cleartext in files, and in stores that are reached through their wrappers."""

from collections.abc import Collection, Iterable
from pathlib import Path

from ...detect import Detector, UnreadableError
from ...errors import SetupError
from ...vault import Vault
from ..access import Progress, command
from ..records import known_values
from ..scopes import Names, names_in
from ..stored import App, Reach, Survey, with_wrappers
from ..stored.walk import AnyPath, paths_in
from .documents import hits_in
from .files import scan_paths
from .report import Finding, ScanReport, Unsearched


@command("scan", count="scanned")
def scan(
    paths: AnyPath | Iterable[AnyPath] = (),
    *,
    vault: Vault | None = None,
    app: App | None = None,
    scope: Names = None,
    scope_prefix: Names = None,
    progress: Progress | None = None,
) -> ScanReport:
    """Search stored state and text files for cleartext secrets. It runs no stored code, and reports no value.

    A folder is searched with all its subfolders. With `vault`, the values that the vault holds are searched for too.
    `app` adds the application's stores. In those, a document that its wrapper would encrypt is a finding by itself.
    """
    reach = Reach(None, app=app, scope=scope, scope_prefix=scope_prefix, progress=progress)
    given = paths_in(paths)
    if app is None:
        if not given:
            raise SetupError("There is nothing to scan. Give a file, a folder or --app.")
        if not reach.scopes.is_everything:
            raise SetupError("--scope chooses among the stores of --app. Cleartext in a file belongs to no scope.")
        return scan_paths(given, vault, _detector(vault))
    if vault is None:
        raise SetupError("--app needs --vault, which the function is given.")
    with reach.survey(vault) as survey:
        return _scan(survey, given, [])


@command("scan", count="scanned")
async def scan_storage(wrapper: object, workflow_names: Iterable[str] = ()) -> ScanReport:
    """Search a wrapper's documents, as they are stored, for cleartext secrets and for the values in its vault.

    `wrapper` may also be a list of wrappers. `workflow_names` limits the checkpoints to those workflows. A finding's
    `file` is a document's id, or a path in the store's folder.
    """
    names = names_in(workflow_names)
    return await with_wrappers(wrapper, lambda survey: _scan(survey, [], names), names)


def _detector(vault: Vault | None) -> Detector:
    return Detector([] if vault is None else [known_values(vault)])


def _scan(survey: Survey, paths: list[Path], workflows: Collection[str]) -> ScanReport:
    """Search `paths` and the stores in `survey`, and merge the results into one report."""
    detector = _detector(survey.vault)
    # A folder is searched whole, with its temporary files and modes, unless only some checkpoints are asked for.
    folders = [] if workflows else survey.folders
    files = scan_paths([*paths, *(folder.root for folder in folders)], survey.vault, detector)
    scanned, findings, unreadable = files.scanned, {*files.findings}, {*files.unreadable}
    for source, stored in survey.documents():
        if workflows and stored.kind == "checkpoint" and stored.workflow not in workflows:
            continue
        shown = "<withheld>" if detector.matches(stored.shown) else stored.shown
        if stored.is_live and stored.form in ("unprotected", "readable") and source.requires_encryption:
            findings.add(Finding(shown, "", "not-encrypted"))
        if not (source.root and folders):
            try:
                findings.update(Finding(shown, hit.path, hit.kind) for hit in hits_in(stored, detector))
                scanned += 1
            except UnreadableError as error:
                unreadable.add(Unsearched(shown, str(error)))
    unreadable.update(Unsearched(problem.subject, problem.detail) for problem in survey.findings)
    return ScanReport(scanned, tuple(sorted(findings)), tuple(sorted(unreadable)), files.skipped)
