"""What a migration returns."""

from dataclasses import dataclass

from ..records import Problem


@dataclass(frozen=True)
class MigrateReport:
    """`migrated` were rewritten and `tightened` were made private, or with `dry_run` would be.

    Whatever is in `failed` was left as it is, and may hold cleartext.
    """

    dry_run: bool
    migrated: list[str]
    unchanged: int
    failed: list[Problem]
    tightened: list[str]

    @property
    def ok(self) -> bool:
        return not self.failed and not (self.dry_run and (self.migrated or self.tightened))
