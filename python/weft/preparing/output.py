"""The prepared folder. It is written in a hidden folder, and moved into place once it is whole."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from weft._errors import Refused
from weft.preparing import record
from weft.preparing.arrays import Array, ArrayFile
from weft.preparing.options import RECORDED, Options
from weft.preparing.record import Record

_SCRATCH = ".weft-partial"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _paths_of(described: Record) -> list[Path]:
    """All files of a prepared folder, with prepared.json first."""
    folders = ["", record.VALIDATION] if described.get("held_out") else [""]
    return [Path(folder, name) for folder in folders for name in record.files_of(described)]


class Output:
    """Each array has a file for training, and a second for validation under --val-share."""

    def __init__(self, options: Options, sources: Sequence[Path]) -> None:
        self._options, self._out = options, Path(options.out)
        self._scratch = self._out / _SCRATCH
        self.folders = [
            self._scratch,
            *([self._scratch / record.VALIDATION] * bool(options.val_share)),
        ]
        self.files: dict[str, list[ArrayFile]] = {}
        self.entries: dict[str, Record] = {}  # what prepared.json says of each array
        self.settings = {field: getattr(options, field) for field in RECORDED}
        self.held_out = 0
        self._cleanup = contextlib.ExitStack()
        for path in [*sources, *([Path(options.like)] if options.like else [])]:
            if self._out.exists() and self._out.samefile(path):
                raise Refused(f"--out {self._out} is also read from; choose another folder")

    def __enter__(self) -> Output:
        self._replaced()
        with contextlib.ExitStack() as cleanup:
            try:
                self._claim(cleanup)
            except OSError as error:
                raise Refused(f"cannot write to {self._out}: {error.strerror}") from None
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._cleanup.close()

    def _claim(self, cleanup: contextlib.ExitStack) -> None:
        """Takes the lock, and clears away what a killed run has left."""
        if not self._out.exists():
            self._out.mkdir(parents=True, exist_ok=True)
            cleanup.callback(_remove_if_empty, self._out)
        self._scratch.mkdir(exist_ok=True)
        lock = cleanup.enter_context((self._scratch / "lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"another `weft prepare` is writing {self._out}") from None
        except OSError:
            pass  # some parallel file systems have no locks
        cleanup.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        shutil.rmtree(self._scratch / record.VALIDATION, ignore_errors=True)
        self.folders[-1].mkdir(exist_ok=True)

    def _replaced(self) -> list[Path]:
        """The files of earlier prepared data that --overwrite allows to replace."""
        if not self._out.exists():
            return []
        if not self._out.is_dir():
            raise Refused(f"--out {self._out} is a file; name a new folder")
        if not (self._out / record.NAME).exists():
            if found := [path.name for path in self._out.iterdir() if path.name != _SCRATCH]:
                raise Refused(
                    f"{self._out} holds other files, such as {min(found)}; name a new or an empty "
                    "folder"
                )
            return []
        if not self._options.overwrite:
            raise Refused(f"{self._out} holds prepared data; add --overwrite to replace it")
        return _paths_of(record.read(self._out))

    def add(self, name: str, dtype: str, row_shape: tuple[int, ...], **entry: object) -> None:
        """`entry` goes into prepared.json. With ragged=True, the array gets its offsets too."""
        self.entries[name] = entry
        self._open(name, dtype, row_shape)
        if entry.get("ragged"):
            for offsets in self._open(f"{name}.offsets", "int64", ()):
                offsets.append(np.zeros(1))

    def _open(self, name: str, dtype: str, row_shape: tuple[int, ...]) -> list[ArrayFile]:
        for file in self.files.get(name, []):  # an array may be started again
            file.close()
        self.files[name] = [ArrayFile(f / f"{name}.npy", dtype, row_shape) for f in self.folders]
        for file in self.files[name]:
            self._cleanup.callback(file.close)
        return self.files[name]

    def append(self, name: str, rows: Array, held: Array) -> None:
        for file, chosen in zip(self.files[name], (~held, held), strict=False):
            file.append(rows if chosen.all() else rows[chosen])

    def append_ragged(self, name: str, values: Array, lengths: Array, held: Array) -> None:
        parts = zip(self.files[name], self.files[f"{name}.offsets"], (~held, held), strict=False)
        for file, offsets, chosen in parts:
            offsets.append(file.rows + np.cumsum(lengths[chosen], dtype=np.int64))
            file.append(values[np.repeat(chosen, lengths)])

    def _describe(self, source: str, part: int) -> Record:
        arrays = {}
        for name, entry in self.entries.items():
            file = self.files[name][part]
            arrays[name] = {"dtype": file.dtype.name, "shape": list(file.shape), **entry}
        described = {"version": record.VERSION, "source": source, "arrays": arrays}
        described["options"] = {field: value for field, value in self.settings.items() if value}
        optional = {
            "tokenizer": self._options.tokenizer,
            "like": self._options.like,
            "held_out": self.held_out if part == 0 else 0,
        }
        return described | {key: value for key, value in optional.items() if value}

    def commit(self, source: str) -> Record:
        for files in self.files.values():
            for file in files:
                file.finish()
        for part, folder in enumerate(self.folders):
            (folder / record.NAME).write_text(json.dumps(self._describe(source, part), indent=1))
        described = self._describe(source, 0)
        self._move_into_place(_paths_of(described), self._replaced())
        return described

    def _move_into_place(self, new: list[Path], old: list[Path]) -> None:
        for path in new:
            if path not in old and os.path.lexists(self._out / path):
                raise Refused(
                    f"{self._out / path} is not of the prepared data, so --overwrite does not "
                    "replace it; move it away"
                )
            _sync(self._scratch / path)
        # Until the last rename, an empty prepared.json makes every reader refuse the folder.
        (self._scratch / "empty").touch()
        (self._scratch / "empty").replace(self._out / record.NAME)
        for path in old[1:]:
            (self._out / path).unlink(missing_ok=True)
        _remove_if_empty(self._out / record.VALIDATION)
        for path in reversed(new):
            (self._out / path).parent.mkdir(exist_ok=True)
            (self._scratch / path).replace(self._out / path)
        for folder in {path.parent for path in new}:
            _sync(self._out / folder)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
