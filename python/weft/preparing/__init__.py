"""`weft prepare`: tables, pictures and text, as a folder of arrays that training maps.

Nothing here loads libweft, and each kind of source imports only the libraries that read it.
"""

from __future__ import annotations

import importlib.util
import shlex
import sys
from pathlib import Path

from weft._errors import Failed, Refused
from weft.preparing import record
from weft.preparing.options import Options
from weft.preparing.sources import Kind, find_sources

_PACKAGES = {"numpy": "numpy", "PIL": "pillow", "pyarrow": "pyarrow", "tokenizers": "tokenizers"}


def prepare(options: Options) -> str:
    """Writes the folder, and returns a summary that ends with the command to train on it."""
    try:
        like = record.read(Path(options.like)) if options.like else None
        names_columns = like["source"] == "table" if like else bool(options.array)
        kind, sources = find_sources(options.sources, names_columns)
        options = options.settled(kind, like)
        _require(kind, options)
        return record.summarize(_write(kind, sources, options, like), options.out)
    except OSError as error:
        raise Failed(f"cannot prepare {options.out}: {error}") from error


def _require(kind: Kind, options: Options) -> None:
    needed = ["numpy", "PIL" if kind == "pictures" else "pyarrow"]
    needed += ["tokenizers"] if options.tokenizer else []
    if missing := [_PACKAGES[name] for name in needed if not importlib.util.find_spec(name)]:
        raise Refused(
            f"preparing needs {' and '.join(missing)}, as weft's extra [prepare] has them. Run\n"
            f"  {shlex.quote(sys.executable)} -m pip install {' '.join(missing)}\n"
            "or, to leave that Python as it is,\n"
            "  python3 -m venv ~/.weft-python\n"
            f"  ~/.weft-python/bin/pip install {' '.join(_PACKAGES.values())}\n"
            "  export WEFT_PYTHON=~/.weft-python/bin/python"
        )


def _write(
    kind: Kind, sources: list[Path], options: Options, like: record.Record | None
) -> record.Record:
    from weft.preparing.output import Output

    with Output(options, sources) as output:
        if kind == "pictures":
            from weft.preparing.pictures import write_pictures

            write_pictures(sources, options, like, output)
        elif kind == "text":
            from weft.preparing.text import write_text

            write_text(sources, options, output)
        else:
            from weft.preparing.tables import write_tables

            write_tables(sources, options, like, output)
        return output.commit(kind)
