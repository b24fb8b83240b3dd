"""Which columns make each array: by --array and the first file, or else as --like has them."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Mapping, Sequence

from weft._errors import Refused
from weft.preparing import classes
from weft.preparing.messages import hint, listing, note, quote
from weft.preparing.options import Options
from weft.preparing.record import Record

_fold = functools.lru_cache(1 << 16)(classes.fold)
_UNNAMED = re.compile(r"unnamed: \d+(\.\d+)?")  # pandas' index, once it was read and saved again


class _Names:
    """A header. Case and spaces matter only between names that differ in nothing else."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = [name.strip() for name in names]
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            if name:
                self._places.setdefault(_fold(name), []).append(place)

    def named(self, name: str) -> list[int]:
        places = self._places.get(_fold(name), [])
        return [place for place in places if self.names[place] == name.strip()] or places

    def patterns(self, text: str) -> list[str]:
        """A column's own name is never a list, or a glob."""
        return [text] if self.named(text) else text.split(",")

    def matching(self, pattern: str) -> list[int]:
        if named := self.named(pattern):
            return named
        keys = fnmatch.filter(self._places, _fold(pattern))
        return sorted(p for key in keys if not _UNNAMED.fullmatch(key) for p in self._places[key])

    def by_glob(self, text: str) -> set[int]:
        patterns = [pattern for pattern in self.patterns(text) if not self.named(pattern)]
        return {place for pattern in patterns for place in self.matching(pattern)}

    def refuse(self, where: object, wanted: str) -> Refused:
        return Refused(
            f"{where} has no column {quote(wanted)}{hint(wanted, self.names)}; it has "
            f"{listing(self.names)}"
        )


class Selection:
    def __init__(self, options: Options, like: Record | None) -> None:
        self._patterns = options.arrays()
        self.arrays: dict[str, list[str]] = {}  # each one's columns, once a header has been seen
        self._may_lack_label = bool(like)  # as data for predictions does
        if like:
            entries = like["arrays"].items()
            self.arrays = {name: entry["columns"] for name, entry in entries if "columns" in entry}

    def _wanted(self, header: _Names) -> list[str]:
        """The names and globs that a header must have."""
        if not self.arrays:
            return [p for text in self._patterns.values() for p in header.patterns(text)]
        needed = [c for n, c in self.arrays.items() if n != "label"] or self.arrays.values()
        return [column for columns in needed for column in columns]

    def fits(self, names: Sequence[str]) -> bool:
        """Whether a row could be the header."""
        header = _Names(names)
        return all(map(header.named if self.arrays else header.matching, self._wanted(header)))

    def wanted(self, names: Sequence[str]) -> list[str]:
        return self._wanted(_Names(names))

    def by_globs(self, names: Sequence[str]) -> list[str]:
        header = _Names(names)
        places = {place for text in self._patterns.values() for place in header.by_glob(text)}
        return [header.names[place] for place in sorted(places)]

    def _choose(self, where: object, header: _Names) -> None:
        if not self._patterns:
            raise Refused(
                f"{where} has the columns {listing(header.names)}; say which make each array, as "
                "in --array x='*' --array label=COLUMN"
            )
        chosen: dict[str, list[int]] = {}
        for name, text in self._patterns.items():
            for pattern in header.patterns(text):
                if not header.matching(pattern):
                    raise header.refuse(where, pattern)
                chosen[name] = [*chosen.get(name, []), *header.matching(pattern)]
        for name, text in self._patterns.items():
            # The same text for two arrays is meant, as for an autoencoder.
            others = [n for n, own in self._patterns.items() if own != text]
            taken = {p for n in others if n == "label" or text == "*" for p in chosen[n]}
            leaks = header.by_glob(text) & taken
            columns = [header.names[p] for p in dict.fromkeys(chosen[name]) if p not in leaks]
            if not columns:
                raise Refused(
                    f"--array {name}={text} takes only other arrays' columns; name others"
                )
            self.arrays[name] = columns

    def locate(self, where: object, names: Sequence[str]) -> dict[str, int]:
        """The place of each chosen column in this header. The first header decides the choice."""
        header = _Names(names)
        if not self.arrays:
            self._choose(where, header)
        label = self.arrays.get("label", []) if len(self.arrays) > 1 else []
        if self._may_lack_label and label and not any(map(header.named, label)):
            note(f"{where} has no column {listing(label)}, so the data will have no labels")
            del self.arrays["label"]
        self._may_lack_label = False
        places: dict[str, int] = {}
        for column in (column for columns in self.arrays.values() for column in columns):
            if not (found := header.named(column)):
                raise header.refuse(where, column)
            if len(found) > 1:
                raise Refused(f"{where} has {len(found)} columns {quote(column)}; rename them")
            places[column] = found[0]
        self._check_all_are_taken(where, header, places)
        return places

    def _check_all_are_taken(self, where: object, header: _Names, places: dict[str, int]) -> None:
        if len(taken := set(places.values())) < len(places):
            raise Refused(f"{where} has one column for several whose names differ only in case")
        for name, text in self._patterns.items():
            for place in sorted(header.by_glob(text) - taken):
                raise Refused(
                    f"{where} has a column {quote(header.names[place])}, which --array "
                    f"{name}={text} would take, but the data starts without it; add it there, or "
                    "list the columns"
                )

    @staticmethod
    def among_chosen(texts: Sequence[str], arrays: Mapping[str, list[str]]) -> set[str]:
        """The columns that --classes names."""
        header = _Names(list(dict.fromkeys(c for columns in arrays.values() for c in columns)))
        found = set()
        for pattern in (pattern for text in texts for pattern in header.patterns(text)):
            if not header.matching(pattern):
                raise header.refuse("--classes: what --array takes", pattern)
            found |= {header.names[place] for place in header.matching(pattern)}
        return found
