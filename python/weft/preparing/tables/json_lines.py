"""JSON Lines. Python's own parser reads them: pyarrow's takes each key's type from the first block,
rounds integers beyond 64 bits, and fails on mixed types in keys that nobody has asked for."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value if value is None or isinstance(value, str) else json.dumps(value)


class JsonLines:
    unit, has_decimal_points = "line", True

    def __init__(self, path: Path, options: Options, selection: Selection) -> None:
        self.path, self._encoding, self._selection = path, options.encoding, selection
        for number, _, first in itertools.islice(self._records(), 1):
            self._columns = list(selection.locate(f"{path}, line {number}", list(first)))
            return
        raise Refused(f"{path} is empty")

    def _records(self) -> Iterator[tuple[int, int, dict[str, Any]]]:
        """Each with the number and the length of its line."""
        with streams.open_text(self.path, self._encoding) as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                try:
                    record = {} if line.isspace() else json.loads(line)
                except (ValueError, RecursionError) as error:
                    raise self._refusal(number, line, getattr(error, "msg", str(error))) from None
                if not isinstance(record, dict):
                    raise self._refusal(number, line, "it is another kind of value")
                if record:
                    yield number, len(line), record

    def _refusal(self, number: int, line: str, cause: str) -> Refused:
        way_out = "; `jq -c '.[]'` converts a JSON array" if line.lstrip()[0] == "[" else ""
        return Refused(
            f"{self.path}, line {number} holds {quote(line.strip())}, which is no JSON object "
            f"({cause}); JSON Lines has one whole object on each line{way_out}"
        )

    def _array(self, column: str, values: tuple[Any, ...], rows: list[int]) -> Any:
        """Values of several types become text, which is then judged as a CSV file's is."""
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):
            for row, value in zip(rows, values, strict=True):
                if value is not None and isinstance(value, list) != isinstance(values[0], list):
                    raise Refused(
                        f"{self.path}, line {row}, column {quote(column)} holds {quote(value)}, "
                        f"but line {rows[0]} holds {quote(values[0])}; all or none must be lists"
                    ) from None
            return pa.array([_as_text(value) for value in values])

    def _batch(self, records: list[list[Any]], rows: list[int]) -> Batch:
        columns = zip(self._columns, zip(*records, strict=True), strict=False)
        arrays = {column: self._array(column, values, rows) for column, values in columns}
        return Batch(self, arrays, np.array(rows))

    def batches(self) -> Iterator[Batch]:
        @functools.lru_cache(256)
        def chosen(keys: tuple[str, ...]) -> list[str]:
            places = self._selection.locate(f"{self.path}, line {number}", keys)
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
