"""The narrowest of int64, float32 and float64 that holds an array's numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from weft._errors import Refused
from weft.preparing.arrays import Array
from weft.preparing.tables.table import Cells, is_text

EXACT_IN_FLOAT64 = 2**53
_EXACT_IN_FLOAT32 = 2**24
_LEAST_FLOAT32 = float(np.finfo(np.float32).smallest_subnormal)


@dataclass
class Range:
    is_int64: bool = True
    is_float32: bool = True
    big_integer: str = ""  # describes the first cell with an integer that float64 may round

    def add(self, cells: Cells, numbers: Array) -> None:
        sizes = np.abs(numbers, dtype=np.float64)
        largest = sizes.max()
        if not np.isfinite(largest):
            raise Refused(
                f"{cells.show(int(np.isfinite(sizes).argmin()))}, which is no finite number; "
                f"correct the cell, or remove the {cells.table.unit}"
            )
        if numbers.dtype.kind == "f":
            self.is_int64 &= bool(largest < EXACT_IN_FLOAT64 and (sizes == np.floor(sizes)).all())
            self.is_float32 &= not ((sizes > 0) & (sizes < _LEAST_FLOAT32)).any()
        else:
            self.is_int64 &= int(numbers.max()) < 2**63
        self.is_float32 &= bool(largest <= _EXACT_IN_FLOAT32 or numbers.dtype == np.float32)
        if largest >= EXACT_IN_FLOAT64 and not self.big_integer:
            is_big = sizes >= EXACT_IN_FLOAT64
            if is_text(cells.values):
                is_big &= np.asarray(pc.match_substring_regex(cells.values, r"^[-+]?\d+$"))
            if is_big.any() and (is_text(cells.values) or numbers.dtype.kind != "f"):
                self.big_integer = cells.show(int(is_big.argmax()))


def choose_dtype(name: str, ranges: Sequence[Range], float64: bool, was_float: bool) -> str:
    """`was_float` says that the array of --like is, so whole numbers are fractions by chance."""
    big = [own.big_integer for own in ranges if own.big_integer]
    if all(own.is_int64 for own in ranges) and (big or not was_float):
        return "int64"
    if big and not float64:
        raise Refused(
            f"{big[0]}, which {name} would round, as not all its numbers fit int64; give that "
            "column its own --array, number its values with --classes, or allow it with --float64"
        )
    return "float32" if all(own.is_float32 for own in ranges) and not float64 else "float64"
