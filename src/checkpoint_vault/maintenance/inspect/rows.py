"""Builds and collects the rows of the reports of `list`, `find` and `replace`."""

from collections.abc import Callable

from ..records import RecordRow, time_and_age
from ..stored import Stored, Survey

Emit = Callable[[list[RecordRow]], object]
_BATCH = 500


class Rows:
    """Counts rows, and passes them on to `emit`, or keeps them in `kept` if there is no `emit`. Call `flush` last."""

    def __init__(self, emit: Emit | None) -> None:
        self.count, self.kept, self._emit = 0, list[RecordRow](), emit

    def add(self, row: RecordRow) -> None:
        self.count += 1
        self.kept.append(row)
        if len(self.kept) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        if self._emit and self.kept:
            self._emit(self.kept)
            self.kept = []


def document_row(survey: Survey, stored: Stored) -> RecordRow:
    markers = stored.markers
    return RecordRow(
        markers[-1].records[0] if markers else "",
        stored.kind,
        survey.scope_of(stored) or "",
        stored.workflow,
        (stored.saved_as or stored.shown) if stored.is_live else stored.shown,
        *time_and_age(survey.saved_at(stored)),
        stored.form,
    )
