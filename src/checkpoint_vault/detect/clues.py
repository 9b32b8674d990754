"""Finds which of many keywords and patterns ("clues") a text contains, so that only the relevant rules are run.

This is the only use of `google-re2`. Its single pass is over ten times as fast as looking for each clue in turn.
"""

import threading
from collections.abc import Collection, Iterable

import re2

from .._fork import watch_forks
from .._text import utf8


class Clues:
    """A set of clues to search for at once: literal `texts`, and `patterns` in RE2's syntax (no look-around)."""

    def __init__(self, texts: Iterable[str], patterns: Collection[str] = ()) -> None:
        expressions = {text: re2.escape(utf8(text)) for text in texts} | {each: utf8(each) for each in patterns}
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1  # bytes as they are, valid UTF-8 or not
        self._clues, self._set = list(expressions), re2.Set.SearchSet(options)
        self._patterns = {each: re2.compile(utf8(each), options) for each in patterns}
        for expression in (*expressions.values(), b"^"):
            self._set.Add(expression)
        self._set.Compile()
        self._lock = threading.RLock()  # RE2 has locks of its own, which a forked child must not inherit held
        watch_forks(self, hold=self._lock)

    def after_fork(self) -> None:
        """Do nothing. `watch_forks` holds `_lock` during a fork, so the child inherits no half-done search."""

    def found_in(self, text: str) -> list[str]:
        """Return the clues that occur in `text`, or all clues if RE2 fails."""
        with self._lock:
            numbers = self._set.Match(utf8(text))
        # RE2 reports a failure as no match. The last expression matches every text, so no match means a failure.
        return [self._clues[number] for number in sorted(numbers)[:-1]] if numbers else self._clues

    def places(self, pattern: str, text: str) -> list[tuple[int, int]]:
        """Return the start and end of group 1 in each match of `pattern`, one of the constructor's `patterns`."""
        plain = text.encode("ascii", "replace")  # one byte for each character, so that positions agree
        with self._lock:
            return [match.span(1) for match in self._patterns[pattern].finditer(plain)]
