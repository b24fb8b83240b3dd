"""The command line of `weft prepare`. Its help is in launch/flags.c, with the other commands'."""

from __future__ import annotations

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from typing import NoReturn

from weft._errors import Error, Refused
from weft.preparing import prepare
from weft.preparing.messages import hint, printable
from weft.preparing.options import Options, flag_of


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refused(f"{message}; see `weft prepare --help`")


def parse(arguments: Sequence[str]) -> Options:
    """Each field of Options but the first is a flag."""
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    parser.add_argument("sources", nargs="*", default=[])
    fields = dataclasses.fields(Options)[1:]
    for field in fields:
        action = {False: "store_true", (): "append", None: "store"}[field.default]
        parser.add_argument(flag_of(field.name), action=action)
    given, unknown = parser.parse_known_intermixed_args(arguments)
    for word in unknown[:1]:
        flags = [flag_of(field.name) for field in fields]
        parser.error(f"{word}: unknown option{hint(word.partition('=')[0], flags)}")
    return Options.of(vars(given))


def run(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    try:
        summary = prepare(parse(arguments))
    except Error as error:
        print(printable(f"weft: {error}"), file=sys.stderr)
        return 2 if isinstance(error, Refused) else 1
    print(printable(summary))
    return 0
