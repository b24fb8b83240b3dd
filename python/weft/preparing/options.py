"""The flags of `weft prepare`, and which of them go together."""

from __future__ import annotations

import codecs
import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weft._errors import Refused
from weft.preparing.messages import hint, quote
from weft.preparing.record import TOKENIZER, Record, is_array_name
from weft.preparing.sources import Kind

_TAKEN_BY: dict[Kind, str] = {
    "table": "array classes exact_classes ragged float64 separator decimal header_row no_quotes "
    "encoding tokenizer length pad_token end_token seed",
    "pictures": "array exact_classes size channels channels_last seed",
    "text": "encoding tokenizer end_token",
}
_TAKEN_BY_ALL = "sources out overwrite like val_share"
# These decide what the arrays mean, so the folder records them, and --like repeats them.
RECORDED = (
    *("exact_classes", "float64", "size", "channels", "channels_last"),
    *("length", "pad_token", "end_token"),
)


def flag_of(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def _whole(least: int, most: int) -> tuple[Callable[[str], int | None], str]:
    def read(text: str) -> int | None:
        return int(text) if least <= int(text) <= most else None

    return read, f"a whole number from {least} to {most}"


def _size(text: str) -> tuple[int, int] | None:
    found = re.fullmatch(r"([1-9]\d{0,3})(?:[x,]([1-9]\d{0,3}))?", text)
    return (int(found[1]), int(found[2] or found[1])) if found else None


def _separator(text: str) -> str | None:
    text = "\t" if text in ("tab", r"\t") else text
    return text if re.fullmatch(r"[\t !#-~]", text) else None


def _encoding(text: str) -> str:
    "".encode(text)  # refuses a codec that is not for text
    name = codecs.lookup(text).name
    return "utf-8-sig" if name == "utf-8" else name  # which drops a byte-order mark


# How each flag's text is read, and what it must be. A reader gives None, or raises, for bad text.
_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "val_share": (lambda text: float(text) if 0 < float(text) < 1 else None, "a share such as 0.1"),
    "seed": _whole(0, 2**32 - 1),
    "separator": (_separator, "one character, or tab"),
    "decimal": ({"point": ".", "comma": ","}.get, "point or comma"),
    "header_row": _whole(0, 1000),
    "encoding": (_encoding, "an encoding such as cp1252"),
    "size": (_size, "a side such as 224, or a height and a width such as 240x320"),
    "channels": ({"1": 1, "3": 3}.get, "1 or 3"),
    "length": _whole(1, 2**20),
}


def _read(field: str, text: str) -> Any:
    read, expected = _READERS.get(field, (lambda text: text or None, "a value"))
    try:
        value = read(text)
    except (ValueError, LookupError):
        value = None
    if value is None:
        raise Refused(f"{flag_of(field)}: found {quote(text)}, expected {expected}")
    return value


@dataclass(frozen=True)
class Options:
    """A flag is a switch if its default is False, and repeats if its default is ()."""

    sources: tuple[str, ...] = ()
    out: Any = None
    overwrite: bool = False
    array: tuple[str, ...] = ()
    like: str | None = None
    val_share: float | None = None
    seed: int | None = None
    classes: tuple[str, ...] = ()
    exact_classes: bool = False
    ragged: tuple[str, ...] = ()
    float64: bool = False
    separator: str | None = None
    decimal: str | None = None  # the mark itself
    header_row: int | None = None
    no_quotes: bool = False
    encoding: str | None = None
    size: tuple[int, int] | None = None  # height and width
    channels: int | None = None
    channels_last: bool = False
    tokenizer: str | None = None
    length: int | None = None
    pad_token: str | None = None
    end_token: str | None = None

    @staticmethod
    def of(flags: Mapping[str, Any]) -> Options:
        """From a bool for each switch, a list of texts for what repeats, and else a text."""
        fields = dict(flags)
        for field, value in flags.items():
            if not isinstance(value, bool):
                fields[field] = _read(field, value) if isinstance(value, str) else tuple(value)
        options = Options(**fields)
        if not options.sources or not options.out:
            lacking = "--out DIR" if options.sources else "a SOURCE"
            raise Refused(f"`weft prepare` needs {lacking}; see `weft prepare --help`")
        if options.seed is not None and not options.val_share:
            raise Refused("--seed chooses the validation samples, so it needs --val-share")
        return options

    def given(self) -> list[str]:
        return [f.name for f in dataclasses.fields(self) if getattr(self, f.name) != f.default]

    def refuse(self, fields: str, reason: str) -> None:
        """Refuses the first of these flags that was given, since it would have no effect."""
        for field in self.given():
            if field in fields.split():
                raise Refused(f"{flag_of(field)} {reason}; leave it out")

    def arrays(self) -> dict[str, str]:
        """What follows each --array NAME=."""
        arrays: dict[str, str] = {}
        for text in self.array:
            name, _, columns = text.partition("=")
            if not columns or not is_array_name(name):
                raise Refused(
                    f"--array: found {quote(text)}, expected NAME=COLUMNS, with a NAME that has "
                    "no slash, does not start with a dot and does not end in .offsets"
                )
            if name in arrays:
                raise Refused(f"--array {name} is given twice; list its columns as {name}=A,B")
            arrays[name] = columns
        for name in self.ragged:
            if name not in arrays:
                raise Refused(f"--ragged: no --array is named {quote(name)}{hint(name, arrays)}")
        return arrays

    def settled(self, kind: Kind, like: Record | None) -> Options:
        """With the recorded flags of `like`. Refuses those that do not apply to the source."""
        taken = f"{_TAKEN_BY_ALL} {_TAKEN_BY[kind]}".split()
        if kind == "text" and not self.tokenizer and not like:
            raise Refused(
                f"{self.sources[0]}: give --tokenizer NAME if it is text, or --array NAME=COLUMNS "
                "if it is a table"
            )
        idle = " ".join(field for field in self.given() if field not in taken)
        self.refuse(idle, f"does not apply to {'a table' if kind == 'table' else kind}")
        if not like:
            if not self.tokenizer:
                self.refuse("length pad_token end_token", "has no effect without --tokenizer")
            return self
        if like["source"] != kind:
            raise Refused(
                f"--like {self.like} was prepared from {like['source']}, but the source is {kind}"
            )
        self.refuse(" ".join(["array classes ragged tokenizer", *RECORDED]), "is set by --like")
        flags: dict[str, Any] = {f: v for f, v in like["options"].items() if f in RECORDED}
        if like.get("tokenizer"):
            flags["tokenizer"] = str(Path(str(self.like), TOKENIZER))
        return dataclasses.replace(self, **flags)
