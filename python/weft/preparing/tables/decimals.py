"""Reading numbers from text, with a decimal point or a decimal comma."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weft._errors import Refused
from weft.preparing.arrays import Array
from weft.preparing.tables.ranges import EXACT_IN_FLOAT64
from weft.preparing.tables.table import Cells

MARKS = {".": "point", ",": "comma"}
OTHER_MARK = {".": ",", ",": "."}
_SPACES = " '\u2019\u00a0\u2009\u202f"  # and apostrophes, which group thousands in either style
_MINUS = "\u2212"
# Such as 1,234 and 1.234, which are numbers under both marks, but not the same ones.
_AMBIGUOUS = rf"^[-+{_MINUS}]?[1-9]\d{{0,2}}[.,]\d{{3}}$"


def _pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{OTHER_MARK[mark]}{_SPACES}]\d{{3}})+"
    digits = rf"({grouped})([{mark}]\d*)?|(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    return rf"^[-+{_MINUS}]?({digits}|(?i:nan|inf|infinity))$"


def are_numbers(texts: Any, mark: str) -> Any:
    return pc.match_substring_regex(texts, _pattern(mark))


def first(mask: Any) -> int:
    return int(pc.index(mask, True).as_py())


def cast(texts: Any) -> Array | None:
    """int64 or float64, if all are written as a program writes numbers."""
    for kind in pa.int64(), pa.float64():
        with contextlib.suppress(pa.ArrowInvalid):
            texts[:8].cast(kind)  # since failing costs much for each text
            return np.asarray(texts.cast(kind))
    return None


def parse(texts: Any, mark: str) -> Array:
    """All must be numbers under that mark."""
    numbers = cast(texts) if mark == "." else None
    if numbers is None or may_be_rounded(numbers):
        texts = pc.replace_substring_regex(texts, f"^[+]|[{OTHER_MARK[mark]}{_SPACES}]", "")
        texts = pc.replace_substring(pc.replace_substring(texts, mark, "."), _MINUS, "-")
        numbers = cast(pc.replace_substring_regex(texts, r"(\d)\.0*$", r"\1"))
    if numbers is None:
        raise Refused("the source changed while it was read; prepare it once it is complete")
    return numbers


def may_be_rounded(numbers: Array) -> bool:
    """Whether these could be large integers, which were written as 12.0 or with a plus."""
    return numbers.dtype.kind == "f" and bool(np.abs(numbers).max() >= EXACT_IN_FLOAT64)


@dataclass
class Evidence:
    """What one column of one file shows about its decimal mark. Each text describes a cell."""

    only: dict[str, str] = field(default_factory=dict)  # by mark, a number under that mark alone
    ambiguous: dict[str, str] = field(default_factory=dict)  # by the mark that the number has

    def note(self, cells: Cells, under: dict[str, Any], given: str | None) -> None:
        """`under` says for each mark which cells are numbers under it."""
        for mark in MARKS.keys() - self.only.keys():
            if (is_proof := pc.and_not(under[mark], under[OTHER_MARK[mark]])).true_count:
                self.only[mark] = cells.show(first(is_proof))
        if given and OTHER_MARK[given] in self.only:
            shown = self.only[OTHER_MARK[given]]
            raise Refused(f"{shown}, which is no number with --decimal {MARKS[given]}")
        if len(self.only) > 1:
            raise Refused(
                f"{self.only[',']}, with a decimal comma, but {self.only['.']}, with a decimal "
                "point; write both alike"
            )
        if (
            self.only
            or not (found := pc.match_substring_regex(cells.values, _AMBIGUOUS)).true_count
        ):
            return
        for mark in MARKS:
            if (has := pc.and_(found, pc.match_substring(cells.values, mark))).true_count:
                self.ambiguous.setdefault(mark, cells.show(first(has)))

    def mark(self, of_file: set[str], is_point_safe: bool) -> str:
        """`of_file` has the marks that the file's columns prove."""
        if self.only or not self.ambiguous:
            return next(iter(self.only), ".")
        if is_point_safe and "," not in self.ambiguous and "," not in of_file:
            return "."
        if len(of_file) == 1 and not (is_point_safe and "," in of_file and "." in self.ambiguous):
            return next(iter(of_file))
        mark = min(self.ambiguous)
        raise Refused(
            f"{self.ambiguous[mark]}, whose {MARKS[mark]} may mark decimals or thousands; give "
            f"--decimal {MARKS[mark]} for the first, or --decimal {MARKS[OTHER_MARK[mark]]}"
        )
