"""`weft prepare`, with its flags as keywords."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from weft._errors import Refused
from weft._job import default_job
from weft._library import FilePath, encode_path, hint
from weft._options import spell, spell_each


def prepare(source: FilePath | Sequence[FilePath], *, out: FilePath, **flags: object) -> Path:
    """Does what `weft prepare` does, with any of its flags as a keyword, and returns `out`.

    It needs the extra [prepare]. Under a launcher the call is collective, and rank 0 writes.
    """
    from weft import preparing
    from weft.preparing.messages import printable
    from weft.preparing.options import Options

    def work() -> None:
        defaults = {field.name: field.default for field in dataclasses.fields(Options)[1:]}
        given = {"out": out, **{name: value for name, value in flags.items() if value is not None}}
        spelled = {name: _spell_flag(name, value, defaults) for name, value in given.items()}
        sources = spell_each(source)
        for path in [*sources, spell(out)]:
            encode_path(path)  # refuses a NUL
        print(printable(preparing.prepare(Options.of({"sources": sources, **spelled}))))

    default_job()._on_rank_zero(work)
    return Path(out)


def _spell_flag(name: str, value: object, defaults: Mapping[str, object]) -> object:
    if name not in defaults:
        raise Refused(f'weft.prepare has no flag "{name}"{hint(name, defaults)}')
    try:
        if defaults[name] is not False:
            return spell(value) if defaults[name] is None else spell_each(value)
        if not isinstance(value, bool):
            raise Refused(f"found {value!r}, expected True or False")
    except Refused as refusal:
        raise Refused(f"{name}: {refusal}") from None
    return value
