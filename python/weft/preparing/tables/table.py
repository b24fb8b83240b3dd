"""What the readers of CSV, JSON Lines and Parquet have in common."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from weft._errors import Refused
from weft.preparing.arrays import Array
from weft.preparing.messages import quote


class Table(Protocol):
    path: Path
    unit: str  # what messages count: "row", "line" or "record"
    has_decimal_points: bool  # whether the format makes it safe to read 1.234 as a fraction

    def batches(self) -> Iterator[Batch]:
        """From the start, each time."""


@dataclass(frozen=True)
class Cells:
    """Some of a column's values, with the row of each."""

    table: Table
    column: str
    values: Any  # an array of pyarrow
    rows: Array

    def at(self, index: int) -> str:
        where = f"{self.table.path}, {self.table.unit} {self.rows[index]}"
        return f"{where}, column {quote(self.column)}"

    def show(self, index: int) -> str:
        return f"{self.at(index)} holds {quote(self.values[index].as_py())}"

    def refuse_empty(self, has_value: Any = None) -> None:
        """Refuses the first null, or else the first false of `has_value`."""
        if self.values.null_count:
            has_value = self.values.is_valid()
        if has_value is not None and has_value.false_count:
            raise Refused(
                f"{self.at(pc.index(has_value, False).as_py())} is empty; fill it in, or remove "
                f"the {self.table.unit}"
            )


@dataclass(frozen=True)
class Batch:
    table: Table
    columns: dict[str, Any]  # pyarrow's arrays of the chosen columns, as the first file names them
    rows: Array  # their numbers in the file

    def cells(self, column: str) -> Cells:
        return Cells(self.table, column, decoded(self.columns[column]), self.rows)


def decoded(values: Any) -> Any:
    """Without a dictionary, as pandas gives its categories, and without Polars' views."""
    if values.type == pa.string_view():
        return values.cast(pa.string())
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def is_text(values: Any) -> bool:
    return bool(values.type in (pa.string(), pa.large_string()))
