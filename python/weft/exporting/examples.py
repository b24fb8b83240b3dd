"""An example batch: its tensors by the names of `forward`'s arguments, and at other sizes."""

import inspect
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from weft import Refused

Inputs = dict[str, Tensor]
Axis = tuple[str, int]  # an input's name, and one of its axes

HALF_TYPES = (torch.float16, torch.bfloat16)


def name_inputs(module: nn.Module, example: object, labelled: bool = False) -> dict[str, object]:
    """The arguments of `forward` by name, from a tensor, a sequence of them, or a mapping.

    A mapping's "label" is for the loss, unless `forward` has a parameter of that name. If the loss
    is known to take labels (`labelled`), that parameter must also be one without a default.
    """
    if isinstance(example, Mapping):
        label = inspect.signature(module.forward).parameters.get("label")
        takes_label = label is not None and (not labelled or label.default is label.empty)
        named = {name: x for name, x in example.items() if name != "label" or takes_label}
    else:
        values = example if isinstance(example, (list, tuple)) else [example]
        names = positional_names(module, len(values))
        if len(names) < len(values):
            raise Refused(
                f"the example has {len(values)} values, but {type(module).__name__}.forward "
                f"takes only {', '.join(names) or 'keywords'}"
            )
        named = dict(zip(names, values, strict=False))
    return named


def positional_names(module: nn.Module, count: int) -> list[str]:
    """Those that `*args` takes are called args_0, args_1 and so on."""
    names: list[str] = []
    for parameter in inspect.signature(module.forward).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            names += [f"{parameter.name}_{i}" for i in range(count - len(names))]
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.append(parameter.name)
    return names


def on_the_host(x: Tensor) -> Tensor:
    """A copy in the CPU's memory, in which 16-bit floats are float32."""
    return x.detach().to("cpu", torch.float32 if x.dtype in HALF_TYPES else x.dtype, copy=True)


def holds_tensors(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return any(holds_tensors(item) for item in value)
    return isinstance(value, (Tensor, np.ndarray))


def split_example(named: Mapping[str, object]) -> tuple[Inputs, dict[str, object]]:
    """The tensors, which become the model's inputs, and the other values, which are fixed."""
    inputs: Inputs = {}
    settings = {}
    for name, value in named.items():
        x = torch.tensor(value.copy()) if isinstance(value, np.ndarray) else value
        if not isinstance(x, Tensor):
            if holds_tensors(x):
                raise Refused(
                    f'"{name}" is a {type(x).__name__} of tensors; wrap the module in one whose '
                    "forward takes each as an argument of its own"
                )
            settings[name] = x
        elif x.layout != torch.strided or x.is_complex() or x.numel() == 0:
            kind = "empty" if x.numel() == 0 else "complex" if x.is_complex() else "sparse"
            raise Refused(f'"{name}" is {kind}, but the example needs dense, real samples')
        else:
            inputs[name] = on_the_host(x).contiguous()
    if not inputs:
        raise Refused("the example has no tensor; pass a batch that the module's forward takes")
    return inputs, settings


def batch_axes(inputs: Inputs) -> list[Axis]:
    """Axis 0 of the first input that has one, and of those that are as long."""
    firsts = {name: len(x) for name, x in inputs.items() if x.dim()}
    return [(name, 0) for name, size in firsts.items() if size == next(iter(firsts.values()))]


def size_of(inputs: Inputs, axis: Axis) -> int:
    return int(inputs[axis[0]].shape[axis[1]])


def resized(inputs: Inputs, axes: Iterable[Axis], size: int) -> Inputs:
    """Cuts the axes short or repeats their entries, so that ids and masks stay valid."""
    result = dict(inputs)
    for name, axis in axes:
        x = result[name]
        result[name] = x.index_select(axis, torch.arange(size) % x.shape[axis])
    return result


def describe_shapes(inputs: Inputs) -> str:
    return ", ".join(f"{name} {describe_shape(x.shape)}" for name, x in inputs.items())


def describe_shape(shape: Sequence[int]) -> str:
    return str(list(shape))
