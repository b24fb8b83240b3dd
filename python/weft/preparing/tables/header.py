"""Finding a CSV file's separator and header, from its first rows and the wanted columns."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from weft._errors import Refused
from weft.preparing import streams
from weft.preparing.messages import listing, quote
from weft.preparing.options import Options
from weft.preparing.tables.selection import Selection

_SEPARATORS = "\t;|,"  # the comma comes last, as it may be a decimal mark
_NO_SEPARATOR = "\x1f"  # for a table of one column
_ROWS = 100
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Header:
    separator: str
    row: int  # from 1, or 0 if there is none
    names: list[str]
    longest_line: int  # of the first rows


def _is_blank(row: list[str]) -> bool:
    return not "".join(row).strip()


def _split(lines: list[str], separator: str, options: Options) -> list[list[str]]:
    quoting = csv.QUOTE_NONE if options.no_quotes else csv.QUOTE_MINIMAL
    skip = separator != " "
    return list(csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=skip))  # type: ignore[arg-type]


def _candidates(rows: list[list[str]], options: Options) -> list[tuple[int, list[str]]]:
    """The rows that could be the header, each with its number."""
    if options.header_row:
        return list(enumerate(rows, 1))[options.header_row - 1 : options.header_row]
    widths = Counter(len(row) for row in rows if not _is_blank(row))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    if options.header_row == 0:
        return [(0, [str(number + 1) for number in range(width)])]
    # A spreadsheet fills a title's row up with empty cells.
    full = [
        (number, row)
        for number, row in enumerate(rows, 1)
        if len(row) >= width and sum(bool(cell.strip()) for cell in row) >= 1 + (width > 2)
    ]
    return full[:1] + [(n, row) for n, row in full[1:] if not any(map(_NUMBER.fullmatch, row))]


def _headers(lines: list[str], options: Options) -> list[Header]:
    """All that the file could have, with the likelier ones first."""
    headers, longest = [], max(map(len, lines))
    for separator in options.separator or _SEPARATORS + _NO_SEPARATOR:
        for row, names in _candidates(_split(lines, separator, options), options):
            is_alone = separator == _NO_SEPARATOR and not set("".join(names)) & set(_SEPARATORS)
            if len(names) > 1 or is_alone or options.separator:
                headers.append(Header(separator, row, names, longest))
    return headers


def _first_lines(path: Path, options: Options) -> list[str]:
    with streams.open_text(path, options.encoding, newline="") as file:
        lines = iter(lambda: file.readline(1 << 24), "")
        first = list(itertools.islice(lines, _ROWS + (options.header_row or 0)))
    if not "".join(first).strip():
        raise Refused(f"{path} is empty")
    return first


def find_header(path: Path, options: Options, selection: Selection) -> Header:
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    lines = _first_lines(path, options)
    headers = _headers(lines, options)
    header = next((header for header in headers if selection.fits(header.names)), None)
    is_named = headers and not _NUMBER.fullmatch(headers[0].names[0])
    if not header and headers and (is_named or options.header_row is not None):
        header = headers[0]  # for the selection to say which column it lacks
    if not header:
        raise Refused(
            f"{path}: no row has the wanted columns, and as many cells as the rows below it. The "
            f"file starts with {quote(lines[0].strip())}; check --array, give each column a name, "
            "or give --separator and --header-row, which is 0 for a file without a header"
        )
    numbers = [name for name in selection.by_globs(header.names) if _NUMBER.fullmatch(name)]
    if all(map(_NUMBER.fullmatch, wanted := selection.wanted(header.names))):
        numbers = [name for name in header.names if name.strip() in wanted]
    if numbers and options.header_row is None:
        raise Refused(
            f"{path}, row {header.row} holds numbers, such as {listing(numbers[:3])}, and so may "
            f"be no header; give --header-row {header.row} if it is one, or else --header-row 0"
        )
    return header
