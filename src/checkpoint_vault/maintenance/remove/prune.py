"""`prune` removes old checkpoints and idle conversations from their stores. It changes nothing in the vault."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import timedelta
from pathlib import PurePath
from typing import Unpack

from ..access import Target, command, describe_age
from ..kinds import CONVERSATION, PRUNABLE
from ..records import Problem
from ..scopes import names_in
from ..stored import Folders, Reach, Seen, Source, Stored, StoreOptions, Survey, with_wrappers
from ..stored.documents import DAMAGED, is_todo_name
from ..stored.opening import UNOPENED, open_document, problem_of, waits_for_reply
from .marks import CleanupReport
from .retention import Item, Retention, conversations, due_checkpoints


@command("prune", count="documents")
def prune(
    vault: Target,
    folder: Folders = None,
    *,
    keep: int | None = None,
    older_than: timedelta | None = None,
    include_paused: bool = False,
    kinds: Iterable[str] = ("checkpoint",),
    recursive: bool = False,
    dry_run: bool = True,
    **options: Unpack[StoreOptions],
) -> CleanupReport:
    """Remove old checkpoints or idle conversations. `gc` later removes the secrets that only they held.

    Args:
        keep: How many of each run's latest checkpoints to keep.
        older_than: Remove the runs whose last checkpoint is older than this, unless it is waiting for a reply. Also
            remove the conversations that have been idle for this long.
        include_paused: With `older_than`, remove the waiting runs too.
        kinds: Any of `checkpoint`, `session`, `history`, `todos` and `snapshot`.
    """
    reach, retention = Reach(folder, **options), Retention(keep, older_than, include_paused, kinds)
    reach.require_stores()
    with reach.survey(vault, recursive=recursive, asks_all=True) as survey:
        return _Pruning(survey, retention, [], dry_run).run()


@command("prune", count="documents")
async def prune_storage(
    wrapper: object,
    workflow_names: Iterable[str] = (),
    *,
    keep: int | None = None,
    older_than: timedelta | None = None,
    include_paused: bool = False,
    kinds: Iterable[str] = ("checkpoint",),
    dry_run: bool = True,
) -> CleanupReport:
    """Do what `prune` does, for the store and the scope of a wrapper, or of each wrapper in a list.

    `workflow_names` limits it to the checkpoints of those workflows.
    """
    names, retention = names_in(workflow_names), Retention(keep, older_than, include_paused, kinds)
    return await with_wrappers(wrapper, lambda survey: _Pruning(survey, retention, names, dry_run).run(), names)


class _Pruning:
    """One run of `prune`."""

    def __init__(self, survey: Survey, retention: Retention, workflows: Collection[str], dry_run: bool) -> None:
        self._survey, self._retention, self._workflows = survey, retention, workflows
        self._report = CleanupReport(dry_run, survey.count)
        self._kinds = retention.kinds | (set(CONVERSATION) if retention.kinds - {"checkpoint"} else set())
        """The kinds to read. Activity in any part of a conversation counts, even one that is not being pruned."""

    def run(self) -> CleanupReport:
        report, survey, retention = self._report, self._survey, self._retention
        survey.keep_only(self._kinds)
        items = self._read()
        checkpoints: defaultdict[Source, dict[str, Item]] = defaultdict(dict)
        for item in (each for each in items if each.kind == "checkpoint"):
            checkpoints[item.source][item.id] = item
            report.findings += filter(None, [item.doubt])
        for its in checkpoints.values():
            self._remove_runs(due_checkpoints(its, retention, self._waits))
        self._remove_conversations([item for item in items if item.kind != "checkpoint"])
        for source in () if report.dry_run else survey.sources:
            source.sync()
        report.findings = list(dict.fromkeys([*report.findings, *survey.findings]))
        if retention.age is not None and retention.before is not None:
            report.notes.append(describe_age(retention.age, retention.before))
        if not any(item.kind in retention.kinds for item in items):
            names = f" of the workflow {' or '.join(map(repr, self._workflows))}" if self._workflows else ""
            report.notes.append(
                f"Found no {' or '.join(sorted(retention.kinds))}{names}. Check the stores, or give --kind."
            )
        report.notes += survey.notes
        return report

    def _read(self) -> list[Item]:
        survey, items = self._survey, list[Item]()
        scopes: defaultdict[Source, set[str | None]] = defaultdict(set)
        for source, stored in survey.documents():
            scopes[source] |= survey.scopes_of(stored)
            if stored.is_live and not survey.is_foreign(source, stored):
                items += (self._item(source, stored, kind) for kind in self._kinds_of(source, stored))
        for source in survey.sources:
            scopes[source] |= {scope for _, scope in source.protectors} | source.other_scopes
        return [self._with_owner(item, scopes[item.source]) for item in items]

    def _kinds_of(self, source: Source, stored: Stored) -> list[str]:
        """Return the document's kind in a list, or `[]` if this run ignores the document.

        A damaged document's kind is not known, so each kind that it could be is returned.
        """
        kinds = {stored.kind}
        if stored.kind == DAMAGED:
            name = PurePath(stored.key) if source.root else PurePath()
            by_name = {"todos"} if is_todo_name(name) else {"history"} if name.suffix == ".jsonl" else set(PRUNABLE[:2])
            kinds = {kind for kind, _ in source.protectors} or by_name
        is_other = self._workflows and stored.kind == "checkpoint" and stored.workflow not in self._workflows
        return [] if is_other else sorted(kinds & self._kinds)

    def _item(self, source: Source, stored: Stored, kind: str) -> Item:
        survey = self._survey
        id_, saved, doubt = stored.saved_as, survey.saved_at(stored), None
        try:
            all(open_document(survey, stored))  # which also authenticates the times
        except UNOPENED as error:
            doubt = problem_of(stored, error)
        else:
            id_ = survey.id_of(stored)
            if len(survey.scopes_of(stored)) > 1:
                doubt = Problem("shared-file", stored.shown, "It refers to the records of more than one scope.")
            elif kind == "checkpoint" and str(stored.routing["checkpoint_id"]) != stored.id:
                doubt = Problem("damaged-file", stored.shown, "Its id differs from the one that it is stored under.")
            elif saved is None or not (id_ or stored.routing.get("session_id")):
                detail = f"It is in {source.name}, and is unprotected, so nothing tells its age or id. Run `migrate`."
                doubt = Problem("no-record", stored.shown, detail)
        related = stored.previous if kind == "checkpoint" else stored.routing.get("session_id")
        is_unlinked = kind == "checkpoint" and stored.kind == DAMAGED and related is None
        if doubt and is_unlinked:
            detail = f"{doubt.detail} It may be part of any run of its scope, so none is removed for its age."
            doubt = dataclasses.replace(doubt, detail=detail)
        return Item(source, Seen.of(stored), kind, id_, survey.scope_of(stored), saved, related, doubt, is_unlinked)

    def _with_owner(self, item: Item, scopes: set[str | None]) -> Item:
        """Return the item with the scope of an unprotected document filled in, if only one scope uses its store.

        If the document may belong to a scope that the command was not given, set `doubt` so that it is not removed.
        """
        if item.scope is not None or (not item.source.protectors and self._survey.scopes.is_everything):
            return item
        if item.source.protectors and len(scopes) == 1:
            return dataclasses.replace(item, scope=next(iter(scopes)))
        detail = "It is unprotected, and another scope may use this store too. Run `migrate`."
        is_asked = self._survey.scopes.is_everything and None not in scopes
        doubt = None if is_asked else Problem("no-owner", item.seen.shown, detail)
        return dataclasses.replace(item, doubt=item.doubt or doubt)

    def _waits(self, item: Item) -> bool:
        stored = item.source.read(item.seen.key)
        try:
            return stored is None or stored.version != item.seen.version or waits_for_reply(self._survey, stored)
        except UNOPENED as error:
            self._report.findings += [problem_of(stored, error)] if stored else []
            return True

    def _remove_runs(self, due: list[Item]) -> None:
        kept: set[str | None] = set()
        for item in due:
            # If a checkpoint stays, the later ones must stay too, or `get_latest` would resume from the earlier one.
            if item.related in kept or not self._remove(item):
                kept.add(item.id)

    def _remove_conversations(self, items: list[Item]) -> None:
        unlisted = [each for each in self._survey.sources if each.gap]
        unseen: set[str | None] = {scope for it in unlisted for kind, scope in it.protectors if kind in CONVERSATION}
        for item in items:
            # An unreadable session may be any conversation's, since it can be stored under another id than its own.
            if item.doubt and (not (item.id or item.related) or (item.kind == "session" and item.related is None)):
                unseen.add(item.scope)
                detail = f"{item.doubt.detail} It may be part of any conversation of its scope, so all are kept."
                self._report.findings.append(dataclasses.replace(item.doubt, detail=detail))
        if None in unseen or any(not source.protectors for source in unlisted):
            return  # a part of any conversation may be in what could not be read
        for group in conversations(items):
            due = [item for item in group if item.kind in self._retention.kinds]
            is_idle = all((item.saved or 0) < (self._retention.before or 0) for item in group)
            if not due or not is_idle or (unseen and any(it.scope is None or it.scope in unseen for it in group)):
                continue
            refusals = (item.source.remove(item.seen, dry_run=True) for item in due)
            doubts = [
                *filter(None, (item.doubt for item in group)),
                *(it for it in refusals if isinstance(it, Problem)),
            ]
            self._report.findings += (
                dataclasses.replace(it, detail=f"{it.detail} Its conversation is kept.") for it in doubts
            )
            if not doubts and (self._report.dry_run or all(map(_is_unchanged, group))):
                all(map(self._remove, due))  # which stops at the first that stays

    def _remove(self, item: Item) -> bool:
        result = item.source.remove(item.seen, dry_run=self._report.dry_run)
        if isinstance(result, Problem):
            self._report.findings.append(result)
        elif result:
            self._report.documents.append(item.seen.shown)
        return result is True


def _is_unchanged(item: Item) -> bool:
    return (now := item.source.read(item.seen.key)) is not None and now.version == item.seen.version
