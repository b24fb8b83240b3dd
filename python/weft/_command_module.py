"""The command's own parser and body, from launch/module/command.c."""

from __future__ import annotations

import ctypes as c
import functools
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from weft import _paths
from weft._errors import Refused
from weft._job import default_job


class _Outcome(c.Structure):
    _fields_ = (
        ("code", c.c_int),
        ("signal", c.c_int),
        ("loss", c.c_double),
        ("validation", c.c_double * 7),
        ("message", c.c_char * 16384),
    )


class Outcome(NamedTuple):
    status: int  # with which the command would exit
    message: str
    signals: list[int]  # that asked any rank to stop
    metrics: list[float]  # the latest of each of weft.Trained's figures; NaN if there was none


@functools.cache
def _module() -> c.CDLL:
    module = c.CDLL(str(_paths.command_module()))
    module.weft_command_flag_kind.restype = c.c_char_p
    module.weft_command_list_flags.restype = None
    module.weft_command_call.restype = None
    return module


def flag_kind(command: str, flag: str) -> str | None:
    """How the flag is given: "switch", "value" or "list". None if the command lacks it."""
    kind = _module().weft_command_flag_kind(command.encode(), os.fsencode(flag))
    return kind.decode() if kind else None


def _argc_argv(arguments: Sequence[str]) -> tuple[int, c.Array[c.c_char_p]]:
    words = [os.fsencode(word) for word in ["weft", *arguments]]
    return len(words), (c.c_char_p * (len(words) + 1))(*words)


def list_flags(arguments: Sequence[str]) -> list[tuple[str, str | None]]:
    """The model and the flags of a command line and its --config. A switch has no text."""
    flags: list[tuple[str, str | None]] = []

    def take(name: bytes, text: bytes | None) -> None:
        flags.append((name.decode(), None if text is None else os.fsdecode(text)))

    own, callback = _Outcome(), c.CFUNCTYPE(None, c.c_char_p, c.c_char_p)(take)
    _module().weft_command_list_flags(*_argc_argv(arguments), callback, c.byref(own))
    if own.code:
        raise Refused(own.message.decode(errors="replace"))
    return flags


def call(arguments: Sequence[str]) -> Outcome:
    """Collective. Does what `weft ARGUMENTS` does, in this process. All ranks get the same."""
    job, own = default_job(), _Outcome()
    sys.stdout.flush()
    with job._turn():
        _module().weft_command_call(*_argc_argv(arguments), c.byref(own))
        metrics = [own.loss, *own.validation]
        each = job.all_gather(
            Outcome(own.code, own.message.decode(errors="replace"), [own.signal], metrics)
        )
    return each[0]._replace(signals=[n for outcome in each for n in outcome.signals if n])
