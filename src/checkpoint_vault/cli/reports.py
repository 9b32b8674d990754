"""Formats each command's report as lines of text."""

import json
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from ..maintenance.access import age_in_words, counted
from ..maintenance.inspect.find import FindReport
from ..maintenance.inspect.list import ListReport
from ..maintenance.inspect.replace import ReplaceReport
from ..maintenance.inspect.show import ShowReport
from ..maintenance.inspect.verify import VerifyReport
from ..maintenance.keys.key import InitReport, KeygenReport, KeysReport
from ..maintenance.keys.rotate import RotateReport
from ..maintenance.keys.status import RootKeyInfo, StatusReport
from ..maintenance.migration import MigrateReport
from ..maintenance.records import Problem, RecordInfo, RecordRow
from ..maintenance.remove.marks import CleanupReport
from ..maintenance.scanning import ScanReport
from ..maintenance.transfer.copy import CopyReport
from .console import row_line

_YES = " Add --yes to do it."


def lines_of(report: object) -> Iterable[str]:
    return _WRITERS[type(report)](report)


def _init(report: InitReport) -> Iterator[str]:
    yield f"Created a vault at {report.location}." if report.created else f"The vault at {report.location} exists."
    yield from _root_keys(report.root_keys)


def _status(report: StatusReport) -> Iterator[str]:
    yield f"Vault {report.vault_id} at {report.location}: format {report.format}, {counted(report.records, 'record')}."
    yield from _root_keys(report.root_keys)
    yield "Data keys:"
    for key in report.data_keys:
        age, role = age_in_words(key.age_seconds)[0], "primary" if key.primary else "old: run `rotate`"
        yield f"  {key.number}  {age} old  {counted(key.records, 'record')}  ({role})"
    if report.other_records:
        yield f"Under none of these keys: {counted(report.other_records, 'record')}. Run `verify`."


def _keys(report: KeysReport) -> Iterator[str]:
    yield from (f"Made the key {name}. Back it up." for name in report.created_keys)
    yield from (f"Added the root key {key.name}." for key in report.added)
    yield from (f"Removed the root key {key.name}. Run `rotate` if it may have leaked." for key in report.removed)
    yield from _root_keys(report.root_keys)


def _rotate(report: RotateReport) -> Iterator[str]:
    def did(past: str, verb: str) -> str:
        return f"Would {verb}" if report.dry_run else past

    yield f"{did('Re-encrypted', 're-encrypt')} {counted(report.rotated, 'record')} under data key {report.data_key}."
    yield from (f"{did('Destroyed', 'destroy')} data key {number}." for number in report.destroyed_data_keys)
    yield from (f"{did('Removed', 'remove')} the root key {key.name}." for key in report.removed_root_keys)
    yield f"Root keys afterwards: {', '.join(report.root_keys)}"
    yield from _records(f"{did('Deleted', 'delete')} these damaged records:", report.dropped)
    yield from _records("Left for `gc`, because their data key was already destroyed:", report.stranded)
    yield from _records("Damaged, and not re-encrypted:", report.damaged)
    yield from (f"{did('Kept', 'keep')} data key {number} for them." for number in report.kept_data_keys)
    if report.damaged:
        yield "Restore the vault from a backup, or delete the damaged records with --drop-damaged."


def _verify(report: VerifyReport) -> Iterator[str]:
    yield from _problems(report.findings)
    checked = f"{counted(report.records, 'record')} and {counted(report.files, 'document')}"
    yield f"Checked {checked}: {counted(len(report.findings), 'finding')}."
    yield from _forms("By form", report.forms)
    yield from report.notes


def _cleanup(report: CleanupReport) -> Iterator[str]:
    verb, mark, unmark = (
        ("Would remove", "Would mark", "Would unmark") if report.dry_run else ("Removed", "Marked", "Unmarked")
    )
    yield from (f"{verb} {document}" for document in report.documents)
    yield from _records(f"{verb}:", report.listed)
    yield from _more(report.removable, report.listed)
    yield from _records("Kept because they are damaged, so that their labels cannot be trusted:", report.damaged)
    yield from _problems(report.findings)
    yield from report.notes
    if report.tombstones:
        yield f"Tombstones, which hold no secret, stay for a later `erase`: {report.tombstones:,}."
    if report.marked:
        yield f"{mark} {counted(report.marked, 'record')} for removal."
    if report.unmarked:
        yield f"{unmark} {counted(report.unmarked, 'record')} that a document refers to."
    hint = _YES if report.dry_run and report.has_changes else ""
    documents = counted(len(report.documents), "document")
    yield f"{verb} {documents} and {report.removable:,} of {counted(report.records, 'record')}.{hint}"


def _list(report: ListReport) -> Iterator[str]:
    yield from _records("Damaged, so their labels cannot be trusted:", report.damaged)
    yield from _problems(report.findings)
    if not report.count:
        yield "Nothing matches."


def _find(report: FindReport) -> Iterator[str]:
    yield from _records("Damaged, and not searched:", report.damaged)
    yield from _problems(report.findings)
    yield f"Found the value in {counted(report.count, 'place')}."


def _replace(report: ReplaceReport) -> Iterator[str]:
    verb, hint = ("Would replace", _YES * bool(report.replaced)) if report.dry_run else ("Replaced", "")
    yield from _rows(f"{verb} the secret in:", report.replaced)
    yield from _rows("Stale copies of the old value, which are never rewritten, are in:", report.stale_copies)
    yield from _records("Damaged, and not searched:", report.damaged)
    yield from _problems(report.findings)
    yield f"{verb} the secret in {counted(len(report.replaced), 'place')}.{hint}"


def _forms(heading: str, forms: dict[str, int]) -> list[str]:
    return [f"{heading}: {', '.join(f'{count:,} {form}' for form, count in forms.items())}."] if forms else []


def _tree(value: object, label: str = "", indent: str = "") -> Iterator[str]:
    if not value or not isinstance(value, dict | list):
        yield f"{indent}{label}{json.dumps(value, ensure_ascii=False)}"
        return
    if label:
        yield f"{indent}{label.rstrip()}"
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _tree(item, f"[{name}] " if isinstance(value, list) else f"{name}: ", indent + "  " * bool(label))


def _copy(report: CopyReport) -> Iterator[str]:
    yield from _problems(report.findings)
    findings = "" if report.ok else f", with {counted(len(report.findings), 'finding')}"
    yield f"Copied {counted(report.records, 'record')} to {report.destination}{findings}."
    yield from (f"Copied a folder to {folder}." for folder in report.folders)
    yield from report.notes


def _scan(report: ScanReport) -> Iterator[str]:
    yield from (": ".join(filter(None, (found.file, found.path, found.kind))) for found in report.findings)
    yield from (f"{file.file}: unreadable: {file.reason}" for file in report.unreadable)
    yield from (f"{file.file}: skipped: {file.reason}" for file in report.skipped)
    yield (
        f"Scanned {counted(report.scanned, 'file')}: {counted(len(report.findings), 'finding')}, "
        f"{len(report.unreadable):,} unreadable, {len(report.skipped):,} skipped."
    )
    if not report.scanned and not report.unreadable:
        yield "No file was there to scan. Check the path."


def _migrate(report: MigrateReport) -> Iterator[str]:
    migrate, tighten = ("Would migrate", "Would make private") if report.dry_run else ("Migrated", "Made private")
    yield from (f"{migrate}: {path}" for path in report.migrated)
    yield from _more(report.migrated_count, report.migrated)
    yield from (f"{tighten}: {path}" for path in report.tightened)
    yield from _more(report.tightened_count, report.tightened)
    yield from _problems(report.failed)
    yield from _more(report.failed_count, report.failed)
    hint = _YES if report.dry_run and (report.migrated or report.tightened) else ""
    others = f"{report.unchanged:,} unchanged, {report.failed_count:,} failed"
    yield from report.notes
    yield from _forms("Stored now", report.forms)
    yield f"{migrate} {counted(report.migrated_count, 'document')}; {others}.{hint}"


def _more(count: int, listed: Sized) -> list[str]:
    return [f"  and {count - len(listed):,} more"] if count > len(listed) else []


def _root_keys(keys: list[RootKeyInfo]) -> list[str]:
    return ["Root keys:", *(f"  {key.id}  {key.name}  (added {key.added})" for key in keys)]


def _records(heading: str, records: list[RecordInfo]) -> list[str]:
    return [heading, *(f"  {info.record}  {info.owner}" for info in records)] if records else []


def _rows(heading: str, rows: list[RecordRow]) -> list[str]:
    return [heading, *(f"  {row_line(row)}" for row in rows)] if rows else []


def _problems(problems: list[Problem]) -> Iterator[str]:
    return (f"{problem.kind}: {problem.subject}: {problem.detail}" for problem in problems)


_WRITERS: dict[type, Callable[[Any], Iterable[str]]] = {
    CleanupReport: _cleanup,
    FindReport: _find,
    ListReport: _list,
    ReplaceReport: _replace,
    ShowReport: lambda report: _tree(report.document),
    CopyReport: _copy,
    KeygenReport: lambda report: [report.key],
    InitReport: _init,
    KeysReport: _keys,
    MigrateReport: _migrate,
    RotateReport: _rotate,
    ScanReport: _scan,
    StatusReport: _status,
    VerifyReport: _verify,
}
