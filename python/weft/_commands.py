"""`weft train` and `weft run`, with their flags as keywords."""

from __future__ import annotations

import ctypes as c
import math
import os
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from weft import _children, _command_module
from weft._command_module import Outcome, flag_kind
from weft._errors import BY_STATUS, Refused
from weft._job import default_job
from weft._library import FilePath, encode_path, error_of, lib
from weft._options import spell, spell_each, whole


@dataclass(frozen=True)
class Trained:
    """What a finished run leaves. A figure is None if this call did not measure it."""

    model: Path
    loss: float | None  # of the last step
    val_loss: float | None
    val_accuracy: float | None  # from 0 to 1
    # Those that `metric` names.
    val_f1: float | None = None
    val_top5: float | None = None
    val_auc: float | None = None
    val_mae: float | None = None
    val_perplexity: float | None = None


def train(
    model: FilePath | None = None,
    *,
    out: FilePath | None = None,
    ranks: int | None = None,
    **flags: object,
) -> Trained:
    """Trains an ONNX file as `weft train` does, with any of its flags as a keyword.

    `ranks` starts so many on this host. Under a launcher the call is collective, and uses the
    launcher's ranks. Ctrl-C writes a checkpoint, and then raises KeyboardInterrupt.
    The file that `config` names gives whatever is left out or None, even `model` and `out`.
    """
    settings = default_job()._agreed(lambda: _with_config({"model": model, "out": out, **flags}))
    outcome = _perform("train", settings.pop("model"), ranks, settings)
    figures = [None if math.isnan(x) else x for x in outcome.metrics]
    return Trained(Path(spell(settings["out"]), "model.onnx"), *figures)


def run(model: FilePath, *, out: FilePath, ranks: int | None = None, **flags: object) -> Path:
    """Runs an ONNX file as `weft run` does, and returns the file of its outputs. See `train`."""
    _perform("run", model, ranks, {"out": out, **flags})
    return Path(out)


def _check_files(value: object) -> None:
    """An array would be spelled out number by number, as one of means is."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_files(item)
    elif not isinstance(value, str | os.PathLike):
        raise Refused(
            f"found a {type(value).__name__}, expected a path; save arrays with numpy.savez, or "
            "write the loop over their batches with weft.Model"
        )


def _words_for(command: str, keyword: str, value: object) -> list[str]:
    flag = keyword.replace("_", "-")
    kind = flag_kind(command, flag)
    is_negated = kind is None and flag_kind(command, f"no-{flag}") == "switch"
    if (kind is None and not is_negated) or flag == "help":
        return [f"--{flag}="]  # for the parser to refuse, with its hint
    if value is None:
        return []
    if flag in ("data", "val-data"):
        _check_files(value)
    if kind in ("value", "list"):
        return [
            f"--{flag}={text}" for text in (spell_each(value) if kind == "list" else [spell(value)])
        ]
    if not isinstance(value, bool):
        raise Refused(f"found {value!r}, expected True or False")
    if is_negated:
        return [] if value else [f"--no-{flag}"]
    return [f"--{flag}"] if value else []


def _model_word(model: object) -> str:
    if not isinstance(model, str | os.PathLike):
        raise Refused(
            f"the model is a {type(model).__name__}, but must be the path of an ONNX file; for a "
            'PyTorch module, call weft.export(module, example, "model.onnx") first, or write the '
            "loop over its batches with weft.Model(module, batch)"
        )
    path = os.fsdecode(model)
    return f"./{path}" if path.startswith("-") else path


def _arguments(command: str, model: object, flags: Mapping[str, object]) -> list[str]:
    words = [command] if model is None else [command, _model_word(model)]
    for keyword, value in flags.items():
        try:
            words += _words_for(command, keyword, value)
        except Refused as refusal:
            raise Refused(f"{keyword}: {refusal}") from None
    for word in words:
        encode_path(word)  # refuses a NUL
    return words


def _with_config(keywords: dict[str, object]) -> dict[str, object]:
    """Turns the file's settings into keywords.

    Left to the command, False and [] would not override the file, as they are no flags. And `gpus`
    and `out` are needed here.
    """
    if keywords.get("config") is None:
        return keywords
    given = {name.replace("-", "_"): value for name, value in keywords.items() if value is not None}
    flags = {keyword: value for keyword, value in given.items() if keyword != "model"}
    texts: dict[str, list[str | None]] = {}
    for flag, text in _command_module.list_flags(_arguments("train", given.get("model"), flags)):
        texts.setdefault(flag, []).append(text)
    for flag, values in texts.items():
        keyword, kind = flag.replace("-", "_"), flag_kind("train", flag)
        if keyword.removeprefix("no_") not in given:
            value = True if kind == "switch" else values if kind == "list" else values[0]
            given.setdefault(keyword, int(str(value)) if flag == "gpus" else value)
    del given["config"]
    return given


def _check_gpus(wanted: int) -> None:
    visible = c.c_int()
    if status := lib.weft_count_gpus(visible):
        raise Refused(f"gpus={wanted}: {error_of(status)}")
    if visible.value < wanted:
        raise Refused(
            f"gpus={wanted}, but this host shows {visible.value} (see CUDA_VISIBLE_DEVICES)"
        )


def _count_ranks(ranks: object, gpus: object, launched: int) -> int:
    keyword, asked = ("gpus", gpus) if ranks is None else ("ranks", ranks)
    if asked is None:
        return launched
    try:
        count = whole(asked, least=1)
    except Refused as refusal:
        raise Refused(f"{keyword}: {refusal}") from None
    if count != launched and (launched > 1 or "OMPI_COMM_WORLD_SIZE" in os.environ):
        raise Refused(
            f"{keyword}={count} starts the ranks itself, but a launcher has started {launched}; "
            "leave out one of the two"
        )
    if gpus is not None and launched == 1:
        _check_gpus(count)
    return count


def _perform(command: str, model: object, ranks: object, flags: Mapping[str, object]) -> Outcome:
    """A launcher's ranks do the work themselves. A lone process has children do it."""
    job = default_job()
    arguments = job._agreed(lambda: _arguments(command, model, flags))
    count = job._agreed(lambda: _count_ranks(ranks, flags.get("gpus"), job.size))
    outcome = _command_module.call(arguments) if job.size > 1 else _children.call(arguments, count)
    if signal.SIGINT in outcome.signals:
        job._raise_together(KeyboardInterrupt(outcome.message if outcome.status == 75 else ""))
    if signal.SIGTERM in outcome.signals and outcome.status != 75:
        signal.raise_signal(signal.SIGTERM)  # no Stopped will tell the program to end
    if outcome.status:
        job._raise_together(BY_STATUS[outcome.status](outcome.message))
    return outcome
