"""Tells an operator how to repair a file that does not parse. In a history, most messages can usually be kept."""

from pathlib import Path

from .documents import parse_stored

_LENGTH_SIZE = 4
_SHOWN = 5


def advice_for(path: Path, data: bytes) -> str:
    """Return a message that says what is wrong with a file that does not parse, and how to repair it."""
    advice = _for_lines(data) if path.suffix == ".jsonl" else _for_entries(data) if path.suffix == ".msgpack" else ""
    return advice or "It cannot be read as plain JSON. Restore it or delete it."


def _for_lines(data: bytes) -> str:
    """Return repair advice for a history in JSON Lines, or `""` if no messages can be singled out to keep."""
    lines = data.rstrip().split(b"\n")
    damaged = [number for number, line in enumerate(lines, 1) if line.strip() and not _is_history(line)]
    if not damaged or len(damaged) == len(lines):
        return ""
    if damaged == [len(lines)]:
        return _cut_to(data.rstrip().rindex(b"\n") + 1, "line")
    numbers = ", ".join(map(str, damaged[:_SHOWN])) + (" and more" if damaged[_SHOWN:] else "")
    return f"It has a damaged message in line {numbers}. Restore the file, or remove each such line to keep the rest."


def _for_entries(data: bytes) -> str:
    """Return repair advice for a MessagePack history whose last entry is cut short, or else `""`."""
    whole = 0
    while whole < (end := whole + _LENGTH_SIZE + int.from_bytes(data[whole : whole + _LENGTH_SIZE])) <= len(data):
        whole = end
    return _cut_to(whole, "entry") if 0 < whole < len(data) and _is_history(data[:whole]) else ""


def _cut_to(size: int, what: str) -> str:
    return (
        f"Its last {what} is cut short, probably by a crash during a save. The earlier messages are intact: keep them "
        f"by cutting the file to {size} bytes (`truncate -s {size}`)."
    )


def _is_history(data: bytes) -> bool:
    document = parse_stored(data)
    return document is not None and document.kind == "history"
