"""Finds the conversations that have been idle for long enough for `prune` to remove them.

A conversation is all the documents that have the same scope and session id.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from ...vault import Label, is_tombstone
from ..kinds import CONVERSATION, session_id_of
from ..records import Problem
from ..stored.source import Source, Stored
from ..stored.survey import Survey
from ..stored.wrapper import WrapperSource
from .reconciler import Reconciler
from .retention import Part, Retention

_Key = tuple[str | None, str]
"""Identifies a conversation by scope and session id. The scope is `None` if no record or folder shows it."""


@dataclass
class _ConversationParts:
    """The documents of one conversation, and what is known about when it was last used."""

    parts: list[Part] = field(default_factory=list)
    newest: float = 0
    """The Unix time of the latest known activity."""
    doubts: list[Problem] = field(default_factory=list)
    """Reasons to keep the conversation even if all its known activity is old."""


def idle_conversations(survey: Survey, retention: Retention, reconciler: Reconciler) -> list[list[Part]]:
    """Return the documents of each conversation that has had no activity since the cut-off time.

    Activity in any kind of document counts, including kinds that are not being pruned. An idle conversation that is not
    safe to remove is left out, and the reason is added to the findings of `reconciler`.
    """
    if retention.before is None or retention.kinds.isdisjoint(CONVERSATION):
        return []
    conversations: defaultdict[_Key, _ConversationParts] = defaultdict(_ConversationParts)
    owned: defaultdict[tuple[Source, str], dict[str, Label]] = defaultdict(dict)
    for record_id, label, owners in survey.owned():
        if (session_id := session_id_of(label.owner.kind, label.owner.id)) is not None:
            conversation = conversations[label.owner.scope, session_id]
            conversation.newest = max(conversation.newest, label.created)  # a save that is under way counts too
            for owner in owners:
                owned[owner, owner.key_of(label)][record_id] = label
    for source in survey.sources:
        documents = {stored: survey.labels_of(stored.records) for stored in source.documents(CONVERSATION)}
        scopes = {label.owner.scope for labels in documents.values() for label in labels.values()}
        source.is_shared |= not all(source.covers(label) for labels in documents.values() for label in labels.values())
        for stored, referenced in documents.items():
            if referenced and not any(map(source.covers, referenced.values())):  # the document is another tenant's
                continue
            own = {id_: its for id_, its in owned[source, stored.key].items() if _is_same_scope(its, referenced)}
            part = Part(source, stored, own | referenced)
            for key in _keys_of(part, scopes):
                _add(conversations[key], part, referenced, retention)

    by_session: defaultdict[str, list[_ConversationParts]] = defaultdict(list)
    for (_, session_id), conversation in conversations.items():
        by_session[session_id].append(conversation)
    idle = []
    for (scope, session_id), conversation in conversations.items():
        # A file whose scope is unknown may belong to any conversation with its session id.
        related = by_session[session_id] if scope is None else [conversation, conversations.get((None, session_id))]
        together = list(filter(None, related))
        if any(part.is_due for part in conversation.parts) and all(each.newest < retention.before for each in together):
            if doubts := [doubt for each in together for doubt in each.doubts]:
                reconciler.findings += doubts
            else:
                others = (part for each in together if each is not conversation for part in each.parts)
                idle.append([*conversation.parts, *(part._replace(is_due=False) for part in others)])
    if not conversations and survey.sources:
        reconciler.notes.append("No session, history or todo list was found. Check the path, or the --app function.")
    return idle


def _is_same_scope(label: Label, referenced: dict[str, Label]) -> bool:
    return all(label.owner.scope == its.owner.scope for its in referenced.values())


def _keys_of(part: Part, scopes: set[str]) -> set[_Key]:
    """Return the keys of the conversations that a document belongs to.

    `scopes` are the scopes of all the documents in the same store. They decide the scope of a file without a record.
    """
    source, stored = part.source, part.stored
    keys = {(its.owner.scope, session_id_of(its.owner.kind, its.owner.id) or "") for its in part.labels.values()}
    if keys and (stored.records or stored.is_absent):
        return set(keys)
    session_id = stored.id.removesuffix("/") if source.root else session_id_of(stored.kind, stored.id) or ""
    if isinstance(source, WrapperSource):
        return {(source.scope, session_id)}
    scopes = scopes | {scope for _, scope in source.places or ()}
    return {(next(iter(scopes)) if len(scopes) == 1 else None, session_id), *keys}


def _add(conversation: _ConversationParts, part: Part, referenced: dict[str, Label], retention: Retention) -> None:
    """Add a document to its conversation, with its last activity and any reason to keep the conversation."""
    source, stored = part.source, part.stored
    is_due = stored.kind in retention.kinds or bool(stored.problem)
    if stored.is_absent:
        # Either a killed `prune` left these records behind, or the store hides the document. If every save makes a
        # record, the records' age shows that the document was old enough to remove in both cases.
        is_due &= bool(part.labels) and isinstance(source, WrapperSource) and source.records_every_save
    conversation.parts.append(part._replace(is_due=is_due))
    times = [label.created for label in part.labels.values()]
    conversation.newest = max(conversation.newest, stored.modified or 0, *times)
    if stored.is_absent:
        return
    if doubt := _doubt(source, stored, referenced) or (source.obstacle(stored) if is_due else None):
        conversation.doubts.append(Problem(doubt.kind, doubt.subject, f"{doubt.detail} Its conversation is kept."))


def _doubt(source: Source, stored: Stored, referenced: dict[str, Label]) -> Problem | None:
    """Return a finding if the document's scope or last activity is uncertain, or else `None`.

    `referenced` has the labels of the records that the document refers to.
    """
    if stored.problem:
        kind, why = "damaged-file", stored.problem
    elif len(referenced) < len(stored.records) or any(map(is_tombstone, referenced.values())):
        kind, why = "missing-record", "The vault does not have its record. Check that this is the right vault."
    elif len({label.owner for label in referenced.values()}) > 1:
        kind, why = "shared-file", "It refers to the records of more than one scope or session."
    elif not all(source.was_written_for(stored, label) for label in referenced.values()):
        kind, why = "foreign-record", "It refers to the record of another document."
    elif stored.modified is None and not stored.ends_with_record:
        kind, why = "no-record", f"It is in {source.name}, and its newest part has no record to tell its age."
    elif not referenced and not stored.id:
        kind, why = "no-record", "It has no record, and its name does not show its session id."
    elif not referenced and source.is_shared:
        kind, why = "no-record", "It has no record to show its scope, and another scope uses this store too."
    else:
        return None
    return Problem(kind, stored.shown, why)
