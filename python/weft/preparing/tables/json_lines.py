"""JSON Lines, or a JSON array of objects.

Python's own parser reads them: pyarrow's takes each key's type from the first block, rounds
integers beyond 64 bits, and fails on mixed types in keys that nobody has asked for.
"""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from weft._errors import Refused
from weft.preparing import streams
from weft.preparing.messages import quote
from weft.preparing.options import Options
from weft.preparing.tables.selection import Selection
from weft.preparing.tables.table import Batch

_BATCH_CHARACTERS = 1 << 20
_LONGEST_LINE = 1 << 28
_EXPECTED = "expected one object on each line, or one array of objects"


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value if value is None or isinstance(value, str) else json.dumps(value)


class JsonLines:
    has_decimal_points = True

    def __init__(self, path: Path, options: Options, selection: Selection) -> None:
        self.path, self._encoding, self._selection = path, options.encoding, selection
        with streams.open_text(path, self._encoding) as file:
            self._is_array = file.read(1024).lstrip().startswith("[")
        self.unit = "record" if self._is_array else "line"
        for number, _, first in itertools.islice(self._records(), 1):
            self._columns = list(selection.locate(self._at(number), list(first)))
            return
        raise Refused(f"{path} is empty")

    def _values(self, file: TextIO) -> Iterator[tuple[int, Any]]:
        """Each with the length of its text. An array is read whole, and so is one batch."""
        number = 0
        try:
            if self._is_array:
                yield from ((0, value) for value in json.load(file))
            for line in iter(lambda: file.readline(_LONGEST_LINE), ""):
                yield len(line), {} if line.isspace() else json.loads(line)
                number += 1
        except UnicodeError:
            raise
        except (ValueError, RecursionError) as error:
            number += getattr(error, "lineno", 1) if self._is_array else 1
            raise Refused(
                f"{self.path}, line {number} holds no whole JSON object "
                f"({getattr(error, 'msg', error)}); {_EXPECTED}"
            ) from None

    def _records(self) -> Iterator[tuple[int, int, dict[str, Any]]]:
        """Each with its number and its length."""
        with streams.open_text(self.path, self._encoding) as file:
            for number, (length, record) in enumerate(self._values(file), 1):
                if not isinstance(record, dict):
                    raise Refused(f"{self._at(number)} holds {quote(record)}; {_EXPECTED}")
                if record:
                    yield number, length, record

    def _at(self, number: int) -> str:
        return f"{self.path}, {self.unit} {number}"

    def _array(self, column: str, values: tuple[Any, ...], rows: list[int]) -> Any:
        """Values of several types become text, which is then judged as a CSV file's is."""
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):
            for row, value in zip(rows, values, strict=True):
                if value is not None and isinstance(value, list) != isinstance(values[0], list):
                    raise Refused(
                        f"{self._at(row)}, column {quote(column)} holds {quote(value)}, "
                        f"but {self.unit} {rows[0]} holds {quote(values[0])}; all or none must "
                        "be lists"
                    ) from None
            return pa.array([_as_text(value) for value in values])

    def _batch(self, records: list[list[Any]], rows: list[int]) -> Batch:
        columns = zip(self._columns, zip(*records, strict=True), strict=False)
        arrays = {column: self._array(column, values, rows) for column, values in columns}
        return Batch(self, arrays, np.array(rows))

    def batches(self) -> Iterator[Batch]:
        @functools.lru_cache(256)
        def chosen(keys: tuple[str, ...]) -> list[str]:
            places = self._selection.locate(self._at(number), keys)
            return [keys[places[column]] for column in self._columns]

        records, rows, size = [], [], 0
        for number, length, record in self._records():
            records.append([record[key] for key in chosen(tuple(record))])
            rows.append(number)
            size += length
            if size > _BATCH_CHARACTERS:
                yield self._batch(records, rows)
                records, rows, size = [], [], 0
        yield self._batch(records, rows)
