"""CSV and TSV files. pyarrow splits them into cells of text, and guesses no types."""

from __future__ import annotations

import collections
import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from weft._errors import Refused
from weft.preparing import streams
from weft.preparing.arrays import Array
from weft.preparing.messages import quote
from weft.preparing.options import Options
from weft.preparing.tables.header import find_header
from weft.preparing.tables.selection import Selection
from weft.preparing.tables.table import Batch

BLOCK_BYTES = 1 << 20


def _are_blank(cells: Any) -> Any:
    """For each row, whether all its cells are."""
    blank = pa.repeat(True, cells.num_rows)
    for column in cells.columns:
        blank = pc.and_(blank, pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not blank.true_count:
            break
    return blank


def _has_line_break(column: Any) -> bool:
    text = bytes(column.buffers()[2] or b"")
    return b"\n" in text or b"\r" in text


class _RowNumbers:
    """Counts rows as a spreadsheet does, although pyarrow leaves out those of another width."""

    def __init__(self, header_row: int, separator: str) -> None:
        self._last, self._blanks = header_row, f'{separator} \t"'
        self._left_out: collections.deque[int] = collections.deque()
        self.bad_row: Any = None

    def on_other_width(self, row: Any) -> str:
        if row.text.strip(self._blanks).strip():
            self.bad_row = row
            return "error"
        self._left_out.append(row.number)
        return "skip"

    def take(self, count: int) -> Array:
        left_out: list[int] = []
        while self._left_out and self._left_out[0] <= self._last + count + len(left_out):
            left_out.append(self._left_out.popleft())
        first, self._last = self._last + 1, self._last + count + len(left_out)
        return np.delete(np.arange(first, self._last + 1), np.array(left_out, int) - first)


class Delimited:
    unit = "row"

    def __init__(self, path: Path, options: Options, selection: Selection) -> None:
        self.path, self._options = path, options
        self._header = find_header(path, options, selection)
        where = f"{path}, row {self._header.row}" if self._header.row else path
        self._places = selection.locate(where, self._header.names)
        self.has_decimal_points = self._header.separator in ",\x1f"
        self._has_checked_quotes = options.no_quotes

    def _reader(self, file: Any, numbers: _RowNumbers) -> Any:
        names = [str(place) for place in range(len(self._header.names))]
        reading = pyarrow.csv.ReadOptions(
            column_names=names,
            skip_rows_after_names=self._header.row,
            block_size=min(max(BLOCK_BYTES, 64 * self._header.longest_line), 1 << 28),
            encoding=self._options.encoding or "utf8",
            use_threads=False,  # or it would not know the number of a bad row
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._header.separator,
            quote_char=False if self._options.no_quotes else '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=numbers.on_other_width,
        )
        converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        return pyarrow.csv.open_csv(file, reading, parsing, converting)

    def _check_quotes(self) -> None:
        """pyarrow lets a stray quote swallow the rows after it. Python's reader can be strict."""
        if self._has_checked_quotes:
            return
        self._has_checked_quotes, row = True, 0
        with streams.open_text(self.path, self._options.encoding, newline="") as file:
            try:
                for _ in csv.reader(file, delimiter=self._header.separator, strict=True):
                    row += 1
            except csv.Error:
                raise Refused(
                    f"{self.path}, row {row + 1} has a quote that does not close at the end of a "
                    "cell; mend it, or give --no-quotes if the file does not quote its cells"
                ) from None

    def _explain(self, error: Exception, bad_row: Any) -> Exception:
        if bad_row:
            if '"' in bad_row.text:
                self._check_quotes()
            return Refused(
                f"{self.path}, row {bad_row.number} has {bad_row.actual_columns} cells, but the "
                f"table has {bad_row.expected_columns} columns: {quote(bad_row.text)}; mend or "
                "remove the row"
            )
        if "UTF8" in str(error):
            return streams.wrong_encoding(self.path, error)
        if "straddl" in str(error):
            self._check_quotes()
            return Refused(
                f"{self.path} has no rows below its header, is in another --encoding, or has a row "
                "of over 1 MiB, which needs Parquet or JSON Lines"
            )
        return error

    def batches(self) -> Iterator[Batch]:
        numbers = _RowNumbers(self._header.row, self._header.separator)
        try:
            for cells in self._reader(streams.open_bytes(self.path), numbers):
                if not self._has_checked_quotes and any(map(_has_line_break, cells.columns)):
                    self._check_quotes()
                rows, blank = numbers.take(cells.num_rows), _are_blank(cells)
                if blank.true_count:
                    cells, rows = cells.filter(pc.invert(blank)), rows[~np.asarray(blank)]
                yield Batch(self, {name: cells.column(i) for name, i in self._places.items()}, rows)
        except pa.ArrowInvalid as error:
            raise self._explain(error, numbers.bad_row) from None
