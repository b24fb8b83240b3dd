"""One column: judging all its cells as numbers or as classes, and then converting them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weft._errors import Refused
from weft.preparing.arrays import Array
from weft.preparing.classes import MOST_CLASSES, Classes
from weft.preparing.messages import hint, listing, quote
from weft.preparing.options import Options
from weft.preparing.tables import decimals
from weft.preparing.tables.decimals import MARKS, Evidence, first
from weft.preparing.tables.ranges import Range
from weft.preparing.tables.table import Cells, Table, is_text

_TRUTH = {"false": 0, "true": 1}
# Such as $5, 12 kg, 5%, (3), [1, 2] and 2024-01-31.
_AMOUNT = re.compile(r"[-+(\[\"\s$\u00a2-\u00a5\u20a0-\u20c0]*[.,]?\d")


def _as_text(cells: Cells) -> Cells:
    """Trimmed, and never empty."""
    texts = pc.utf8_trim_whitespace(cells.values.cast(pa.string()))
    cells.refuse_empty(pc.not_equal(texts, ""))
    return replace(cells, values=texts)


class Column:
    """`survey` sees all cells, then `settle` decides, and then `convert` sees them again."""

    def __init__(self, name: str, options: Options, is_classes: bool, known: list[str] | None):
        """`known` are the classes of --like."""
        self.name, self._options, self._is_classes = name, options, is_classes
        self.classes = Classes(known, options.exact_classes) if known else None
        self._spellings: dict[str, None] = {}
        self._a_number = self._a_text = ""  # each describes the first such cell
        self.evidence: dict[Table, Evidence] = defaultdict(Evidence)
        self.marks: dict[Table, str] = {}
        # By file and decimal mark, as that is not known yet. None is for cells that need no mark.
        self._ranges: dict[tuple[Table, str | None], Range] = defaultdict(Range)

    def survey(self, cells: Cells) -> None:
        cells.refuse_empty()
        kind = cells.values.type
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        if not len(cells.values):
            return
        if not (is_number or _is_like_text(cells)):
            raise Refused(
                f"{cells.at(0)} has the type {kind}, but an array takes numbers, classes or "
                "lists of them; convert the column, or leave it out"
            )
        if self._is_classes:
            if pa.types.is_floating(kind):
                cells.refuse_empty(pc.invert(pc.is_nan(cells.values)))
            self._survey_classes(_as_text(cells))
        elif is_number:
            self._survey_numbers(cells, None, np.asarray(cells.values))
        else:
            self._survey_text(_as_text(cells))
        if self._a_number and self._a_text:
            raise Refused(
                f"{self._a_text}, which is no number, but {self._a_number}; correct the cell, or "
                f"give --classes {quote(self.name)} if the column's values are classes"
            )

    def _survey_numbers(self, cells: Cells, mark: str | None, numbers: Array) -> None:
        self._a_number = self._a_number or cells.show(0)
        self._ranges[cells.table, mark].add(cells, numbers)

    def _survey_text(self, cells: Cells) -> None:
        evidence = self.evidence[cells.table]
        has_points = (self._options.decimal or next(iter(evidence.only), None)) == "."
        numbers = decimals.cast(cells.values)
        if numbers is not None and numbers.dtype.kind == "i":
            self._survey_numbers(cells, None, numbers)
        elif numbers is not None and has_points and not decimals.may_be_rounded(numbers):
            self._survey_numbers(cells, ".", numbers)
        else:
            self._survey_each_text(cells)

    def _survey_each_text(self, cells: Cells) -> None:
        under = {mark: decimals.are_numbers(cells.values, mark) for mark in MARKS}
        is_number = pc.or_(*under.values())
        if is_number.true_count:
            self._a_number = self._a_number or cells.show(first(is_number))
        if is_number.false_count:
            self._a_text = self._a_text or cells.show(first(pc.invert(is_number)))
            if not self._a_number:
                self._survey_classes(cells)
            return
        self.evidence[cells.table].note(cells, under, self._options.decimal)
        for mark in MARKS:
            if not under[mark].false_count:
                self._survey_numbers(cells, mark, decimals.parse(cells.values, mark))

    def _survey_classes(self, cells: Cells) -> None:
        for spelling in cells.values.unique().to_pylist():
            if self.classes and self.classes.number_of(spelling) is None:
                names = self.classes.names
                raise Refused(
                    f"{cells.show(first(pc.equal(cells.values, spelling)))}, which is no class of "
                    f"{self._options.like}{hint(spelling, names)}; that has {listing(names)}"
                )
            self._spellings[spelling] = None
        if len(self._spellings) > MOST_CLASSES:
            raise Refused(
                f"{cells.at(0)} has over {MOST_CLASSES:,} different values, which are too many for "
                "classes; leave the column out, or give --tokenizer for texts"
            )

    @property
    def is_truth(self) -> bool:
        """Whether it holds true and false, which are the numbers 1 and 0."""
        is_text = bool(self._spellings) and not self._is_classes
        return is_text and all(spelling.lower() in _TRUTH for spelling in self._spellings)

    def settle(self, is_alone: bool) -> None:
        """`is_alone` says that no other column is in its array."""
        if self.classes or not self._spellings or self.is_truth:
            return
        way_out = f"give --classes {quote(self.name)} to number its values, or leave it out"
        if not self._is_classes:
            if self._options.like:
                raise Refused(f"{self._a_text}, but {self._options.like} has numbers there")
            if all(map(_AMOUNT.match, self._spellings)):
                raise Refused(
                    f"{self._a_text}, which is no plain number; write the column as numbers, "
                    f"{way_out}"
                )
            if not is_alone:
                raise Refused(
                    f"{self._a_text}, but the array's other columns need numbers; {way_out}"
                )
        subject = f"column {quote(self.name)}"
        self.classes = Classes.of(self._spellings, self._options.exact_classes, subject)

    def convert(self, cells: Cells) -> Array:
        """Integers or floats, as wide as the file has them."""
        if not len(cells.values):
            return np.zeros(0, np.int64)
        if not self.classes and not _is_like_text(cells):
            return np.asarray(cells.values)
        cells = _as_text(cells)
        if self.classes or self._spellings:
            coded = cells.values.dictionary_encode()
            number_of = self.classes.number_of if self.classes else lambda s: _TRUTH[s.lower()]
            return np.array([number_of(s) for s in coded.dictionary.to_pylist()], int)[
                coded.indices
            ]
        return decimals.parse(cells.values, self.marks[cells.table])

    def ranges(self) -> list[Range]:
        """Those of its numbers, under the decimal marks that were settled on."""
        return [own for (t, mark), own in self._ranges.items() if mark in (None, self.marks[t])]


def _is_like_text(cells: Cells) -> bool:
    """Bools and exact decimals are read through their text too."""
    kind = cells.values.type
    return bool(is_text(cells.values) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind))


def settle_decimal_marks(table: Table, columns: Sequence[Column], given: str | None) -> None:
    of_file = {mark for column in columns for mark in column.evidence[table].only}
    for column in columns:
        column.marks[table] = given or column.evidence[table].mark(
            of_file, table.has_decimal_points
        )
