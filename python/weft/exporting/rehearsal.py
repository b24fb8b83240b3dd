"""Running the module on the example before it is traced, to find what a trace would not show."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from weft import Refused
from weft.exporting.borrowing import describe_layer, keeping_buffers
from weft.exporting.custom_backward import find_custom_functions
from weft.exporting.examples import Inputs, describe_shapes
from weft.exporting.forward import Forward


@dataclass
class Rehearsal:
    shapes: dict[str, torch.Size] = field(default_factory=dict)  # of the outputs
    # The autograd Functions on the way to the outputs, and whether each backward is elementwise.
    functions: dict[type, bool] = field(default_factory=dict)
    # The globals of the code that calls len() of a tensor, by their id.
    len_callers: dict[int, dict[str, Any]] = field(default_factory=dict)


class GradientHook(Exception):
    """Its traceback shows the layer that called Tensor.register_hook."""


class Watch(TorchFunctionMode):
    def __init__(self, rehearsal: Rehearsal) -> None:
        super().__init__()
        self.rehearsal = rehearsal

    def __torch_function__(
        self, function: Any, _: Any, arguments: tuple[Any, ...] = (), options: Any = None
    ) -> Any:
        if function is Tensor.register_hook:
            raise GradientHook
        if function is Tensor.__len__:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals["__name__"].startswith("torch."):
                frame = frame.f_back
            self.rehearsal.len_callers[id(frame.f_globals)] = frame.f_globals
        return function(*arguments, **(options or {}))


def host_random_state() -> tuple[Any, ...]:
    _, keys, *position = np.random.get_state()
    return random.getstate(), keys.tobytes(), position


@contextmanager
def watching_host_randomness(forward: Forward) -> Iterator[None]:
    """A number from `random` or NumPy would be traced as a constant."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    before = host_random_state()

    running = [""]  # the names of the layers that have been entered and not left

    def check() -> None:
        if host_random_state() != before:
            raise Refused(
                f"{describe_layer(running[-1], forward.layers[running[-1]])} draws random numbers "
                "with Python or NumPy, which would be the same in every step; draw them with "
                "torch, or switch that off (in transformers: apply_spec_augment=False)"
            )

    def enter(name: str, *_: Any) -> None:
        check()
        running.append(name)

    def leave(*_: Any) -> None:
        check()
        running.pop()

    hooks = [
        x.register_forward_pre_hook(partial(enter, name)) for name, x in forward.layers.items()
    ]
    hooks += [layer.register_forward_hook(leave) for layer in forward.layers.values()]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def refuse_gradient_hooks(forward: Forward) -> None:
    hooked = [
        describe_layer(name, layer)
        for name, layer in forward.layers.items()
        if layer._backward_hooks or layer._backward_pre_hooks
    ]
    hooked += [f'"{name}"' for name, x in forward.module.named_parameters() if x._backward_hooks]
    if hooked:
        raise Refused(f"{hooked[0]} has a hook on its gradient, which weft cannot run; remove it")


def python_numbers(forward: Forward) -> dict[tuple[str, str], str]:
    return {
        (name, attribute): repr(value)
        for name, layer in forward.layers.items()
        for attribute, value in vars(layer).items()
        if isinstance(value, (int, float))
    }


def refuse_python_state(forward: Forward, inputs: Inputs, training: bool) -> None:
    """The first call may have filled a cache. What a second one changes is a counter."""
    before = python_numbers(forward)
    with keeping_buffers(forward.module), torch.no_grad():
        forward.run(inputs, training)
    for (name, attribute), value in python_numbers(forward).items():
        if before.get((name, attribute)) != value:
            raise Refused(
                f'{describe_layer(name, forward.layers[name])} changes the number "{attribute}" '
                "in each call, which an export would fix; keep it in a buffer"
            )


def rehearse(forward: Forward, inputs: Inputs, training: bool) -> Rehearsal:
    refuse_gradient_hooks(forward)
    rehearsal = Rehearsal()
    try:
        with keeping_buffers(forward.module):
            with watching_host_randomness(forward), Watch(rehearsal):
                outputs = forward.run(inputs, training)
            if training:
                rehearsal.functions = find_custom_functions(outputs.values())
    except Refused:
        raise
    except GradientHook as hook:
        raise Refused(
            f"{forward.locate(hook.__traceback__)} hooks a gradient, which weft cannot follow; "
            "use an autograd.Function"
        ) from None
    except Exception as error:
        raise Refused(
            f"{forward.locate(error.__traceback__)} fails on the example "
            f"({describe_shapes(inputs)}) in {'training' if training else 'eval'} mode: "
            f"{type(error).__name__}: {error}"
        ) from error
    rehearsal.shapes = {name: x.shape for name, x in outputs.items()}
    refuse_python_state(forward, inputs, training)
    return rehearsal


def accepts(forward: Forward, inputs: Inputs) -> bool:
    """Whether the module takes such a batch in both modes."""
    try:
        with keeping_buffers(forward.module), torch.no_grad():
            forward.run(inputs, training=True)
            forward.run(inputs, training=False)
    except Exception:
        return False
    return True


def refuse_unused_label(forward: Forward, inputs: Inputs, with_label: Inputs) -> None:
    """A forward whose `label` is optional is exported without it. That is right if the label makes
    it return a loss, and wrong if the label changes its logits, as a margin does."""
    if not accepts(forward, with_label) or not accepts(forward, inputs):
        return
    results = []
    for batch in (inputs, with_label):
        with keeping_buffers(forward.module), torch.no_grad():
            results.append(next(iter(forward.run(batch, training=True).values())))
    if results[0].shape == results[1].shape and not torch.equal(*results):
        raise Refused(
            "forward's optional argument `label` changes its output, but the batch's label is for "
            "the loss; rename the argument, and pass the labels under both names"
        )
