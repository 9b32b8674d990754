"""The report of `migrate`. It counts every document, but lists at most 1,000 for each outcome."""

from dataclasses import dataclass, field

from ..records import Problem

_LISTED = 1000


@dataclass
class MigrateReport:
    """The result of `migrate` or `migrate_storage`.

    Attributes:
        migrated_count: How many documents were rewritten, or with `dry_run` would be.
        migrated: The first 1,000 of those.
        unchanged: How many documents needed no rewrite.
        failed_count: How many findings there are.
        failed: What was left as it is, and why: the first 1,000 documents, and every finding about a whole store.
        tightened_count: How many files and folders were made private, or would be.
        tightened: The first 1,000 of those.
        forms: How many documents are stored in each form when the command ends.
    """

    dry_run: bool
    migrated_count: int = 0
    migrated: list[str] = field(default_factory=list)
    unchanged: int = 0
    failed_count: int = 0
    failed: list[Problem] = field(default_factory=list)
    tightened_count: int = 0
    tightened: list[str] = field(default_factory=list)
    forms: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.failed and not (self.dry_run and (self.migrated or self.tightened))

    def count_migrated(self, name: str) -> None:
        self.migrated_count += 1
        if len(self.migrated) < _LISTED:
            self.migrated.append(name)

    def count_tightened(self, name: str) -> None:
        self.tightened_count += 1
        if len(self.tightened) < _LISTED:
            self.tightened.append(name)

    def count_failed(self, name: str, detail: str) -> None:
        self.failed_count += 1
        if len(self.failed) < _LISTED:
            self.failed.append(Problem("not-migrated", name, detail))
