"""Opening a file that may be compressed, as bytes or as text."""

from __future__ import annotations

import codecs
import contextlib
import io
import lzma
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from weft._errors import Refused
from weft.preparing.sources import COMPRESSIONS

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def open_bytes(path: Path) -> Any:
    compression = COMPRESSIONS.get(path.suffix.lower())
    if compression == "xz":
        return lzma.open(path)
    file = pa.OSFile(bytes(path))
    return pa.CompressedInputStream(file, compression) if compression else file


def encoding_of(path: Path, given: str | None) -> str:
    """A byte-order mark overrules the flag, which may be meant for another of the files."""
    with open_bytes(path) as file:
        start = file.read(4)
    marked = (name for mark, name in _MARKS.items() if start.startswith(mark))
    return next(marked, given or "utf-8")


def open_text(path: Path, given: str | None, newline: str | None = None) -> TextIO:
    return io.TextIOWrapper(open_bytes(path), encoding_of(path, given), newline=newline)


def wrong_encoding(path: Path, cause: object) -> Refused:
    return Refused(
        f"{path} is not in the expected encoding: {cause}; name its own, such as --encoding "
        "cp1252 for a file from Windows"
    )


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Makes a refusal, which names the file, of what the libraries raise for bad content."""
    try:
        yield
    except UnicodeError as error:
        raise wrong_encoding(path, error) from None
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
        raise Refused(f"cannot read {path}: {error}") from None
