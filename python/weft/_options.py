"""From the keywords of a Model to weft_model_options."""

from __future__ import annotations

import ctypes as c
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, get_args, get_origin, get_type_hints

from weft._errors import Refused
from weft._library import ModelOptions, Numbers, Parallel, Strings, encode, hint, lib, strings

Texts = str | Sequence[str]


class ModelFlags(TypedDict, total=False):
    """The command's flags that a Model takes. Choices are in the order of their enums in C."""

    loss: str  # "cross-entropy", "bce", "mse", "l1", "huber" or "output:NAME"
    output: str
    output_holds: Literal["auto", "logits", "probabilities"]
    class_axis: int
    class_weights: str | Sequence[float]
    pos_weight: str | float | Sequence[float]
    label_smoothing: float
    huber_delta: float
    add_loss: Texts
    optimizer: Literal["sgd", "adam", "adamw", "adagrad", "muon"]
    lr: float
    momentum: float
    weight_decay: float
    betas: str | Sequence[float]
    eps: float
    group: Texts
    sparse_update: Literal["exact", "lazy"]
    schedule: Literal["constant", "linear", "cosine"]
    warmup: int
    steps: int
    clip_norm: float
    ema: float
    seed: int
    keep: int
    freeze: Texts
    train: Texts
    batch_norm: Literal["exported", "train", "frozen"]
    shared: Texts
    normalize: Texts | Mapping[str, Sequence[float | Sequence[float] | str]]
    augment: Texts | Mapping[str, Texts]
    outputs: Texts
    eval_random: Texts | Mapping[str, str | float]
    sample_axis: Texts | Mapping[str, int]
    parallel: str | Mapping[str, int]
    micro_batches: int
    shard: Literal["auto", "none", "optimizer", "all"]
    device: Literal["auto", "cpu", "cuda"]
    kernels: Literal["best", "portable"]
    threads: int
    precision: Literal["f32", "bf16", "tf32"]


LOSSES = ("cross-entropy", "bce", "mse", "output:NAME", "l1", "huber")
_FLAGS = get_type_hints(ModelFlags)
_FIELD_OF = {
    "lr": "learning_rate",
    "eps": "epsilon",
    "sample_axis": "sample_axes",
    "pos_weight": "positive_weights",
    "add_loss": "added_losses",
    "group": "groups",
    "ema": "ema_decay",
}
_FIELD_TYPES = {field[0]: field[1] for field in ModelOptions._fields_}


def spell(value: object, between: str = ",") -> str:
    """One value as the command takes it: (0.9, 0.99) is 0.9,0.99, and {"data": 2} is data=2.

    A list within a list has colons, as for channels: ((9, 8), (3, 2)) is 9:8,3:2.
    """
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, Mapping):
        return ",".join(spell_each(value))
    if isinstance(value, list | tuple):
        return between.join(spell(item, ":") for item in value)
    if hasattr(value, "tolist"):  # of NumPy or PyTorch, such as x.mean(0)
        return spell(value.tolist(), between)
    raise Refused(f"found a {type(value).__name__}, expected a text, a number or a path")


def spell_each(value: object) -> list[str]:
    """The values of a flag that repeats: a list's items, or a dict's as NAME=VALUE."""
    if isinstance(value, Mapping):
        return [f"{name}={spell(item)}" for name, item in value.items()]
    return [spell(item) for item in (value if isinstance(value, list | tuple) else [value])]


def choose(value: object, choices: Sequence[str]) -> int:
    if isinstance(value, str) and value in choices:
        return choices.index(value)
    raise Refused(f"found {value!r}{hint(str(value), choices)}, expected {'|'.join(choices)}")


def real(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise Refused(f"found {value!r}, expected a finite number")
    return float(value)


def whole(value: object, kind: Any = c.c_int, least: int = 0) -> int:
    most = 2 ** (8 * c.sizeof(kind) - 1) - 1  # ctypes would cut off the higher bits
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or not least <= (number := int(str(value))) <= most:
        raise Refused(f"found {value!r}, expected a whole number from {least} to {most}")
    return number


def _betas(text: str) -> tuple[float, float]:
    try:
        first, second = (real(float(part)) for part in text.split(","))
    except ValueError:
        raise Refused(f"found {text}, expected two numbers, such as (0.9, 0.999)") from None
    return first, second


def _numbers(text: str) -> Numbers:
    try:
        found = [real(float(part)) for part in text.split(",")]
    except ValueError:
        raise Refused(f"found {text}, expected numbers, such as (1, 5, 0.2)") from None
    return Numbers((c.c_double * len(found))(*found), len(found))


def _mesh(text: str) -> Parallel:
    sizes: dict[str, int] = {}
    for part in [] if text == "auto" else text.split(","):
        axis, _, size = part.partition("=")
        known = axis in ("data", "pipeline", "tensor") and axis not in sizes
        if not known or not size.isdecimal() or int(size) < 1:
            raise Refused(
                f"found {text!r}, expected auto, or any of data=D,pipeline=P,tensor=T with sizes "
                "from 1"
            )
        sizes[axis] = whole(int(size))
    return Parallel(**sizes)


def _fields(flag: str, value: Any) -> dict[str, object]:
    """The fields that one flag sets."""
    if flag == "loss" and isinstance(value, str) and value.startswith("output:"):
        return {
            "loss": LOSSES.index("output:NAME"),
            "output": encode(value.removeprefix("output:")),
        }
    if flag == "loss":
        return {"loss": choose(value, LOSSES)}
    if flag == "betas":
        return dict(zip(("beta1", "beta2"), _betas(spell(value)), strict=True))
    if flag == "parallel":
        return {"parallel": _mesh(spell(value))}
    field = _FIELD_OF.get(flag, flag)
    kind = _FIELD_TYPES[field]
    if get_origin(_FLAGS[flag]) is Literal:
        return {field: choose(value, get_args(_FLAGS[flag]))}
    if kind is Strings:
        return {field: strings(spell_each(value))}
    if kind is Numbers:
        return {field: _numbers(spell(value))}
    if kind is c.c_char_p:
        return {field: encode(value)}
    if kind is c.c_double:
        return {field: real(value)}
    return {field: whole(value, kind, least=-(2**31) if flag == "class_axis" else 0)}


def _refuse_unknown(flag: str) -> Refused:
    meant = [name for name, field in _FIELD_OF.items() if field == flag]
    return Refused(
        f'weft.Model has no flag "{flag}"{hint(meant[0] if meant else flag, _FLAGS)}; '
        f"it takes {', '.join(_FLAGS)}"
    )


def model_options(flags: Mapping[str, object]) -> ModelOptions:
    """A flag that is None keeps its default."""
    options = ModelOptions()
    lib.weft_model_options_init(options, c.sizeof(options))
    options.inference_only = flags.get("loss") is None
    options.chooses_mesh = True
    for flag, value in flags.items():
        if flag not in _FLAGS:
            raise _refuse_unknown(flag)
        try:
            fields = {} if value is None else _fields(flag, value)
        except Refused as refusal:
            raise Refused(f"{flag}: {refusal}") from None
        if "output" in fields and options.output not in (None, fields["output"]):
            raise Refused('loss="output:NAME" and `output` disagree; give one')
        for field, content in fields.items():
            setattr(options, field, content)
    return options
