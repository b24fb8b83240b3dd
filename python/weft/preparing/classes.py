"""Numbering the names of classes."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterable

from weft._errors import Refused
from weft.preparing.messages import note, quote

MOST_CLASSES = 1_000_000


def fold(name: str) -> str:
    """Without what differs between two people who type the same name: case, width and spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\0", "").casefold().split())


def _tidy(name: str) -> str:
    """Without what never tells two classes apart: "cat." is cat, and +1.0 is 1."""
    name = " ".join(unicodedata.normalize("NFC", name).replace("\0", "").split()).strip('"')
    return re.sub(r"(?<=[^.])\.$|^\+?(-?\d+)(?:\.0+)?$", r"\1", name)


def _key(name: str, exact: bool) -> str:
    return name if exact else _tidy(fold(name))


def _is_word(name: str) -> bool:
    """Case means nothing in a word. It may in a letter, a symbol or a code: a, Co, mW, dQw4."""
    has_inner_capital = any(a.islower() and b.isupper() for a, b in itertools.pairwise(name))
    return bool(re.search(r"[^\W\d_]{3}", name)) and not has_inner_capital


def _are_surely_one(first: str, second: str) -> bool:
    """For two spellings with one key."""
    return _tidy(first) == _tidy(second) or (_is_word(first) and _is_word(second))


class Classes:
    """Unless `exact`, the spellings of one word are one class."""

    def __init__(self, names: list[str], exact: bool) -> None:
        self.names, self._exact = names, exact
        self._numbers = {_key(name, exact): number for number, name in enumerate(names)}

    @staticmethod
    def of(spellings: Iterable[str], exact: bool, subject: str) -> Classes:
        """In sorted order, or by value if all are whole numbers. The first spelling names each."""
        names: dict[str, str] = {}
        merged = []
        for spelling in spellings:
            name = unicodedata.normalize("NFC", spelling) if not exact else spelling
            if (first := names.setdefault(_key(name, exact), name)) != name:
                if not _are_surely_one(name, first):
                    raise Refused(
                        f"{subject}: {quote(first)} and {quote(name)} may be one class or two; "
                        "spell them alike, or give --exact-classes to keep them apart"
                    )
                merged.append(f"{quote(name)} as {quote(first)}")
        if merged:
            note(
                f"{subject}: counted {', '.join(merged[:3])}{', and more' * (len(merged) > 3)}; "
                "--exact-classes keeps such spellings apart"
            )
        keys = sorted(names)
        if all(re.fullmatch(r"-?[0-9]{1,100}", key) for key in keys):
            keys.sort(key=int)
        return Classes([names[key] for key in keys], exact)

    def number_of(self, spelling: str) -> int | None:
        number = self._numbers.get(_key(spelling, self._exact))
        return number if number is None or _are_surely_one(spelling, self.names[number]) else None
