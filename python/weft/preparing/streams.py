"""Opening a file that may be compressed, as bytes or as text."""

from __future__ import annotations

import contextlib
import csv
import io
import lzma
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from weft._errors import Refused
from weft.preparing.sources import COMPRESSIONS


def open_bytes(path: Path) -> Any:
    compression = COMPRESSIONS.get(path.suffix.lower())
    if compression == "xz":
        return lzma.open(path)
    file = pa.OSFile(bytes(path))
    return pa.CompressedInputStream(file, compression) if compression else file


def open_text(path: Path, encoding: str | None, newline: str | None = None) -> TextIO:
    return io.TextIOWrapper(open_bytes(path), encoding or "utf-8-sig", newline=newline)


def wrong_encoding(path: Path, cause: object) -> Refused:
    return Refused(
        f"{path} is not in the expected encoding: {cause}; name its own, such as --encoding "
        "cp1252 or utf-16 for a file from Windows"
    )


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Makes a refusal, which names the file, of what the libraries raise for bad content."""
    try:
        yield
    except UnicodeError as error:
        raise wrong_encoding(path, error) from None
    except (OSError, EOFError, csv.Error, lzma.LZMAError, pa.ArrowException) as error:
        raise Refused(f"cannot read {path}: {error}") from None
