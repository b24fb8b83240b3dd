"""An array of numbers or classes, from one column or several, whose cells may be lists."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weft._errors import Refused
from weft.preparing.arrays import Array
from weft.preparing.messages import quote
from weft.preparing.options import Options
from weft.preparing.output import Output
from weft.preparing.record import Record
from weft.preparing.tables.columns import Column
from weft.preparing.tables.ranges import choose_dtype
from weft.preparing.tables.table import Batch, Cells, decoded

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def _unnest(cells: Cells) -> tuple[Cells, list[tuple[Cells, Array]]]:
    """The innermost values, and for each depth of lists, those lists and their lengths."""
    depths = []
    while isinstance(cells.values.type, _LISTS):
        cells.refuse_empty()
        lengths = np.asarray(pc.list_value_length(cells.values), np.int64)
        depths.append((cells, lengths))
        values = decoded(cells.values.flatten())
        cells = replace(cells, values=values, rows=np.repeat(cells.rows, lengths))
    return cells, depths


class _Shape:
    """That of a column's cells. Only the length of the outermost lists may vary."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self._first = ""  # describes the first cell
        self._has_values = False  # until it has, its lists may yet turn out to be deeper
        self.other_length = ""  # describes the first list of another length than the first

    def add(self, cells: Cells, depths: list[tuple[Cells, Array]]) -> None:
        is_deeper = len(depths) > len(self.sizes) and self._has_values
        if is_deeper or (len(depths) < len(self.sizes) and len(cells.values)):
            raise Refused(f"{cells.at(0)} has lists of another depth than {self._first}")
        for depth, (lists, lengths) in enumerate(depths):
            if len(lengths) and depth == len(self.sizes):
                self.sizes.append(int(lengths[0]))
                self._first = self._first or lists.at(0)
            if len(lengths) and (others := np.flatnonzero(lengths != self.sizes[depth])).size:
                found = (
                    f"{lists.at(others[0])} has a list of {lengths[others[0]]} values, but the "
                    f"first has {self.sizes[depth]}"
                )
                if depth:
                    raise Refused(f"{found}; only the outermost lists may differ in length")
                self.other_length = self.other_length or found
        if len(cells.values):
            self._has_values, self._first = True, self._first or cells.at(0)


class ValueArray:
    def __init__(
        self, name: str, columns: list[str], forced: Container[str], options: Options, like: Record
    ) -> None:
        """`forced` are the columns of --classes, and `like` is this array's entry there, or {}."""
        self._name, self._options, self._like = name, options, like
        known = like.get("column_classes") or dict.fromkeys(columns, like.get("classes"))
        self.columns = [
            Column(column, options, column in forced or bool(known.get(column)), known.get(column))
            for column in columns
        ]
        self._shapes = [_Shape() for _ in columns]
        self._is_ragged = name in options.ragged or bool(like.get("ragged"))
        self._row_shape: tuple[int, ...] = ()

    def survey(self, batch: Batch) -> None:
        for column, shape in zip(self.columns, self._shapes, strict=True):
            cells, depths = _unnest(batch.cells(column.name))
            column.survey(cells)
            shape.add(cells, depths)

    def _settle_shape(self) -> None:
        is_alone, sizes = len(self.columns) == 1, tuple(self._shapes[0].sizes)
        for uneven in filter(None, (shape.other_length for shape in self._shapes)):
            if not is_alone:
                raise Refused(f"{uneven}; give that column its own --array, which will be ragged")
            if self._like and not self._is_ragged:
                raise Refused(f"{uneven}; prepare {self._options.like} with --ragged {self._name}")
            self._is_ragged = True
        if self._is_ragged and not (is_alone and sizes):
            raise Refused(f"{self._name} is to be ragged, so it needs a single column of lists")
        width = sum(int(np.prod(shape.sizes)) for shape in self._shapes)
        self._row_shape = sizes[self._is_ragged :] if is_alone else (width,)
        if self._like and list(self._row_shape) != self._like["shape"][1:]:
            raise Refused(
                f"column {quote(self.columns[0].name)} gives {self._name} rows of the shape "
                f"{list(self._row_shape)}, but {self._options.like} has {self._like['shape'][1:]}"
            )

    def start(self, output: Output) -> None:
        self._settle_shape()
        for column in self.columns:
            column.settle(is_alone=len(self.columns) == 1)
        entry: Record = {"columns": [column.name for column in self.columns]}
        if classes := {c.name: c.classes.names for c in self.columns if c.classes}:
            is_alone = len(self.columns) == 1
            entry |= {"classes": classes.popitem()[1]} if is_alone else {"column_classes": classes}
        if self._is_ragged:
            entry["ragged"] = True
        ranges = [own for column in self.columns for own in column.ranges()]
        was_float = self._like.get("dtype", "").startswith("float")
        self._dtype = choose_dtype(self._name, ranges, self._options.float64, was_float)
        output.add(self._name, self._dtype, self._row_shape, **entry)

    def write(self, batch: Batch, held: Array, output: Output) -> None:
        parts = []
        for column in self.columns:
            cells, depths = _unnest(batch.cells(column.name))
            parts.append(column.convert(cells).astype(self._dtype))
        if self._is_ragged:
            values = parts[0].reshape(depths[0][1].sum(), *self._row_shape)
            output.append_ragged(self._name, values, depths[0][1], held)
        else:
            rows = np.hstack([part.reshape(len(held), -1) for part in parts])
            output.append(self._name, rows.reshape(len(held), *self._row_shape), held)
