"""What the user sees: notes and progress on stderr, and the parts that messages share."""

from __future__ import annotations

import difflib
import json
import re
import sys
import time
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Without a file's control characters, and without what the terminal's encoding lacks."""
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def note(text: str) -> None:
    print(printable(f"weft: {text}"), file=sys.stderr)


def quote(value: object) -> str:
    text = str(value)
    return json.dumps(text if len(text) <= 60 else f"{text[:57]}...", ensure_ascii=False)


def listing(names: Sequence[str]) -> str:
    """All of a few names, or the first and the last of many."""
    shown = list(map(quote, names if len(names) <= 12 else [*names[:8], names[-1]]))
    return ", ".join(shown if len(names) <= 12 else [*shown[:-1], "...", shown[-1]])


def hint(typed: str, names: Iterable[str]) -> str:
    meant = difflib.get_close_matches(typed, list(names), n=1)
    return f" (did you mean {quote(meant[0])}?)" if meant else ""


class Progress:
    """One line that is rewritten on a terminal, and a new one every ten seconds in a log."""

    def __init__(self, doing: str, unit: str, total: int | None = None) -> None:
        self._doing, self._unit, self._total = doing, unit, total
        self._on_terminal = sys.stderr.isatty()
        self._interval = 0.2 if self._on_terminal else 10
        self._start = self._shown = time.monotonic()
        self._done = 0

    def add(self, count: int) -> None:
        self._done += count
        now = time.monotonic()
        if now - self._shown < self._interval or not self._done:
            return
        self._shown = now
        line = f"{self._doing}: {self._done:,} {self._unit}"
        if self._total:
            left = (now - self._start) * (self._total - self._done) / self._done
            line += f" of {self._total:,}, {left:.0f} s left"
        print(f"\r{line}\033[K" if self._on_terminal else f"{line}\n", end="", file=sys.stderr)
        sys.stderr.flush()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_error: object) -> None:
        if self._on_terminal and self._shown != self._start:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
