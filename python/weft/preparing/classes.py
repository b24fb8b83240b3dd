"""Numbering the names of classes."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from weft.preparing.messages import note, quote

MOST_CLASSES = 1_000_000


def fold(name: str) -> str:
    """Without what differs between two people who type the same name: case, width and spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\0", "").casefold().split())


def _key(name: str, exact: bool) -> str:
    if exact:
        return name
    key = fold(name).strip('"')
    return re.sub(r"(?<=[^.])\.$|^(-?\d+)\.0+$", r"\1", key)  # "cat." is cat, and 1.0 is 1


class Classes:
    """Unless `exact`, spellings that differ only as `fold` allows are one class."""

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
        return self._numbers.get(_key(spelling, self._exact))
