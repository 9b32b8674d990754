"""The report that a migration returns."""

from dataclasses import dataclass

from ..records import Problem


@dataclass(frozen=True)
class MigrateReport:
    """The result of `migrate` or `migrate_storage`.

    `migrated` lists the documents that were rewritten, and `tightened` the files and folders that were made private.
    With `dry_run`, they list what would be. `unchanged` counts the documents that needed no rewrite. Anything in
    `failed` was left as it is, and may hold cleartext.
    """

    dry_run: bool
    migrated: list[str]
    unchanged: int
    failed: list[Problem]
    tightened: list[str]

    @property
    def ok(self) -> bool:
        return not self.failed and not (self.dry_run and (self.migrated or self.tightened))
