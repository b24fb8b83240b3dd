"""Finding the sources, and telling their kind by their names."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from weft._errors import Refused

Kind = Literal["table", "pictures", "text"]

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
JSON_LINES = (".jsonl", ".ndjson", ".json")
PARQUET = (".parquet", ".pq")
_TABLES = (".csv", ".tsv", ".tab", *JSON_LINES, *PARQUET)
_WAYS_OUT = {
    (".xls", ".xlsx", ".ods", ".numbers"): "save the sheet as CSV",
    (".zip", ".tar", ".tgz", ".7z", ".rar"): "unpack it first",
    (".npy", ".npz", ".safetensors", ".h5", ".hdf5"): "give it to `weft train --data` as it is",
    (".png", ".jpg", ".jpeg"): "give the folder that holds the pictures, or their classes' folders",
}


def ending_of(path: Path) -> str:
    """In lower case, and without that of a compression."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def _natural_order(name: str) -> list[str | int]:
    """Puts part2 before part10, as `weft train --data` does."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def _expand(source: str) -> list[Path]:
    """The name of a file that exists is never a pattern."""
    names = [source] if os.path.lexists(source) else glob.glob(source)  # noqa: PTH207
    if not names:
        raise Refused(f"{source}: no such file or folder")
    return [Path(name) for name in sorted(names, key=_natural_order)]


def _check(path: Path) -> None:
    if not os.access(path, os.R_OK):
        raise Refused(f"{path}: cannot be read; check that it exists, and its permissions")
    if path.is_dir():
        return
    if not path.is_file():
        raise Refused(f"{path} is a pipe or a device, which cannot be read twice; save it first")
    for endings, way_out in _WAYS_OUT.items():
        if ending_of(path) in endings:
            raise Refused(f"{path} is no table, text or folder of pictures; {way_out}")


def find_sources(sources: Sequence[str], names_columns: bool) -> tuple[Kind, list[Path]]:
    """A file with another ending than a table's, such as .txt, is a table if `names_columns`."""
    paths = [path for source in sources for path in _expand(source)]
    first_of: dict[Kind, Path] = {}
    for path in paths:
        _check(path)
        is_table = names_columns or ending_of(path) in _TABLES
        first_of.setdefault("pictures" if path.is_dir() else "table" if is_table else "text", path)
    if len(first_of) > 1:
        kinds = " and ".join(f"{kind} ({path})" for kind, path in first_of.items())
        raise Refused(f"the sources mix {kinds}; prepare each kind by itself")
    return next(iter(first_of)), paths
