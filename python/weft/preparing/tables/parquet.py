"""Parquet files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from weft.preparing import streams
from weft.preparing.tables.selection import Selection
from weft.preparing.tables.table import Batch

_BATCH_BYTES = 1 << 22


class Parquet:
    unit, has_decimal_points = "row", True

    def __init__(self, path: Path, selection: Selection) -> None:
        self.path = path
        with self._open() as file:
            schema = file.schema_arrow
        # pandas stores its index as such columns, which are no more data than a CSV's unnamed one.
        names = ["" if name.startswith("__index_level_") else name for name in schema.names]
        self._names = {own: names[i] for own, i in selection.locate(path, names).items()}

    def _open(self) -> Any:
        return pq.ParquetFile(streams.open_bytes(self.path), buffer_size=1 << 16, pre_buffer=False)

    def batches(self) -> Iterator[Batch]:
        with self._open() as file:
            about, done = file.metadata, 0
            groups = [about.row_group(i) for i in range(about.num_row_groups)]
            size = max(sum(group.total_byte_size for group in groups), 8 * about.num_rows, 1)
            step = min(max(_BATCH_BYTES * about.num_rows // size, 16), 1 << 14)
            for batch in file.iter_batches(step, columns=list(self._names.values())):
                columns = {own: batch.column(name) for own, name in self._names.items()}
                yield Batch(self, columns, np.arange(batch.num_rows) + done + 1)
                done += batch.num_rows
