"""An .npy file that grows by rows, and the choice of the rows that are held out."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.lib import format as npy

from weft._errors import Refused

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class ArrayFile:
    """Written, and not mapped, so that the rows do not stay in this process's memory."""

    def __init__(self, path: Path, dtype: str, row_shape: tuple[int, ...]) -> None:
        self.dtype, self._row_shape, self.rows = np.dtype(dtype), row_shape, 0
        self._file = path.open("w+b")
        self._start = self._file.write(self._header())

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows, *self._row_shape)

    def _header(self) -> bytes:
        """NumPy pads it, so that its length does not depend on the number of rows."""
        header = io.BytesIO()
        fields = {"descr": self.dtype.str, "fortran_order": False, "shape": self.shape}
        npy.write_array_header_1_0(header, fields)
        return header.getvalue()

    def append(self, rows: Array) -> None:
        assert rows.shape[1:] == self._row_shape
        self._file.write(np.ascontiguousarray(rows, self.dtype).data)
        self.rows += len(rows)

    def move_last(self, rows: int, target: ArrayFile) -> None:
        """For arrays of one axis."""
        self.rows -= rows
        end = self._file.seek(self._start + self.rows * self.dtype.itemsize)
        while chunk := self._file.read(1 << 22):
            target.append(np.frombuffer(chunk, self.dtype))
        self._file.truncate(end)

    def finish(self) -> None:
        assert len(self._header()) == self._start
        self._file.seek(0)
        self._file.write(self._header())
        self.close()

    def close(self) -> None:
        self._file.close()


def count_held_out(total: int, share: float | None) -> int:
    count = round(total * (share or 0))
    if share and not 0 < count < total:
        raise Refused(
            f"--val-share {share:g} of {total} leaves nothing for "
            f"{'training' if count else 'validation'}; give another share"
        )
    return count


class Split:
    """Holds out exactly a share of the rows, at random. The choice depends only on the seed and
    the number of rows, so it is the same however the rows are stored or come in batches."""

    BLOCK = 1 << 16  # rows, each block with its own part of the share

    def __init__(self, total: int, share: float | None, seed: int | None) -> None:
        self._total, self._count = total, count_held_out(total, share)
        self._random = np.random.RandomState(seed or 0)  # whose stream NumPy never changes
        self._drawn, self._pending = 0, np.zeros(0, bool)

    def take(self, rows: int) -> Array:
        """For each of the next rows, whether it is held out."""
        while len(self._pending) < rows:
            start, end = self._drawn, min(self._drawn + self.BLOCK, self._total)
            if start == end:
                raise Refused("the source grew while it was read; prepare it once it is complete")
            count = end * self._count // self._total - start * self._count // self._total
            block = self._random.permutation(end - start) < count
            self._drawn, self._pending = end, np.concatenate([self._pending, block])
        held, self._pending = self._pending[:rows], self._pending[rows:]
        return held
