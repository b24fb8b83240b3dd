"""Tables, as arrays. A first pass surveys every cell and so chooses the types; a second writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from weft._errors import Refused
from weft.preparing import streams
from weft.preparing.arrays import Array, Split
from weft.preparing.messages import Progress
from weft.preparing.options import Options
from weft.preparing.output import Output
from weft.preparing.record import Record
from weft.preparing.sources import JSON_LINES, PARQUET, ending_of
from weft.preparing.tables.columns import Column, settle_decimal_marks
from weft.preparing.tables.delimited import Delimited
from weft.preparing.tables.json_lines import JsonLines
from weft.preparing.tables.parquet import Parquet
from weft.preparing.tables.selection import Selection
from weft.preparing.tables.table import Batch, Table
from weft.preparing.tables.values import ValueArray


class _Writer(Protocol):
    def survey(self, batch: Batch) -> None: ...
    def start(self, output: Output) -> None: ...
    def write(self, batch: Batch, held: Array, output: Output) -> None: ...


def _open(path: Path, options: Options, selection: Selection) -> Table:
    with streams.reading(path):
        if ending_of(path) in PARQUET:
            return Parquet(path, selection)
        if ending_of(path) in JSON_LINES:
            return JsonLines(path, options, selection)
        return Delimited(path, options, selection)


def _batches(tables: Sequence[Table], doing: str, total: int | None = None) -> Iterator[Batch]:
    with Progress(doing, "rows", total) as progress:
        for table in tables:
            with streams.reading(table.path):
                for batch in table.batches():
                    if len(batch.rows):
                        yield batch
                        progress.add(len(batch.rows))


def _writers(
    selection: Selection, options: Options, like: Record | None, output: Output
) -> tuple[list[_Writer], list[Column]]:
    writers: list[_Writer] = []
    arrays = dict(selection.arrays)
    if options.tokenizer:
        from weft.preparing.tables.texts import TextArrays

        writers.append(TextArrays(arrays, options, output))
        del arrays["input_ids"]
    forced = selection.among_chosen(options.classes, arrays)
    values = [
        ValueArray(name, columns, forced, options, like["arrays"][name] if like else {})
        for name, columns in arrays.items()
    ]
    return [*writers, *values], [column for array in values for column in array.columns]


def write_tables(paths: list[Path], options: Options, like: Record | None, output: Output) -> None:
    selection = Selection(options, like)
    tables = [_open(path, options, selection) for path in paths]
    if not any(isinstance(table, Delimited) for table in tables):
        options.refuse("separator header_row no_quotes", "is for CSV and TSV files")
    if all(isinstance(table, Parquet) for table in tables):
        options.refuse("encoding", "does not apply to Parquet")
    writers, columns = _writers(selection, options, like, output)

    total = 0
    for batch in _batches(tables, "checking"):
        total += len(batch.rows)
        for writer in writers:
            writer.survey(batch)
    if not total:
        raise Refused(f"{paths[0]} has no rows below its header")
    for table in tables:
        settle_decimal_marks(table, columns, options.decimal)

    split, written = Split(total, options.val_share, options.seed), 0
    for writer in writers:
        writer.start(output)
    for batch in _batches(tables, "writing", total):
        held = split.take(len(batch.rows))
        output.held_out += int(held.sum())
        written += len(held)
        for writer in writers:
            writer.write(batch, held, output)
    if written != total:
        raise Refused("the source shrank while it was read; prepare it once it is complete")
