"""Running the module on the example before it is traced, to find what a trace would not show."""

import pickle
import random
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from weft import Refused
from weft.exporting.borrowing import GENERATORS, describe_layer, keeping_state
from weft.exporting.custom_backward import find_custom_functions
from weft.exporting.examples import Inputs, describe_shapes, on_the_host
from weft.exporting.forward import Forward

SEED = 0x77656674  # of PyTorch's generator during an export
SEEDS = (
    "seeds a generator or has its own, but weft draws anew in each step; draw without one, or keep "
    "fixed numbers in a buffer"
)


@dataclass
class Rehearsal:
    shapes: dict[str, torch.Size] = field(default_factory=dict)  # of the outputs
    floats: set[str] = field(default_factory=set)  # the outputs that a loss could be taken on
    # The autograd Functions on the way to the outputs, and whether each backward is elementwise.
    functions: dict[type, bool] = field(default_factory=dict)
    # The globals of the code that calls len() of a tensor, by their id.
    len_callers: dict[int, dict[str, Any]] = field(default_factory=dict)


class Hazard(Exception):
    """Something that a layer does, and that weft cannot follow. The traceback shows the layer."""


class Watch(TorchFunctionMode):
    def __init__(self, rehearsal: Rehearsal) -> None:
        super().__init__()
        self.rehearsal = rehearsal

    def __torch_function__(
        self, function: Any, _: Any, arguments: tuple[Any, ...] = (), options: Any = None
    ) -> Any:
        if function is Tensor.register_hook:
            raise Hazard("hooks a gradient, which weft cannot follow; use an autograd.Function")
        if function is torch.autograd.grad:
            raise Hazard("takes a gradient, but weft has no gradients of gradients")
        if torch.initial_seed() != SEED or (options or {}).get("generator") is not None:
            raise Hazard(SEEDS)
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
        layer = describe_layer(running[-1], forward.layers[running[-1]])
        if torch.initial_seed() != SEED:
            raise Refused(f"{layer} {SEEDS}")
        if host_random_state() != before:
            raise Refused(
                f"{layer} draws random numbers with Python or NumPy, which would be the same in "
                "every step; draw them with torch, or switch that off (in transformers: "
                "apply_spec_augment=False)"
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


def fingerprints(value: object, path: str) -> Iterator[tuple[str, object]]:
    """The state in an attribute, in a form that can be kept and compared."""
    if isinstance(value, nn.Parameter):
        yield path, id(value)
    elif isinstance(value, Tensor) and value.layout == torch.strided:
        yield path, zlib.crc32(on_the_host(value).numpy().tobytes())
    elif isinstance(value, (int, float, np.number, np.ndarray, *GENERATORS)):
        yield path, zlib.crc32(pickle.dumps(value))
    elif isinstance(value, (dict, list, tuple, deque)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from fingerprints(item, f"{path}[{key!r}]")


def refuse_python_state(forward: Forward, inputs: Inputs, training: bool) -> None:
    """The first call may fill a cache. What a second one changes again, from the same buffers, is
    state that an export would fix."""
    states, kept, outputs = [], [], []
    with keeping_state(forward.module):
        buffers = [(layer, dict(layer._buffers)) for layer in forward.layers.values()]
        for _ in range(2):
            for layer, own in buffers:
                layer._buffers.update({name: x.clone() for name, x in own.items() if x is not None})
            outputs.append(
                {name: y.detach().clone() for name, y in forward.run(inputs, training).items()}
            )
            kept.append(list(forward.module.parameters()))  # so that no id is used again
            states.append(
                {
                    (name, path): fingerprint
                    for name, layer in forward.layers.items()
                    for attribute, value in named_state(layer)
                    for path, fingerprint in fingerprints(value, attribute)
                }
            )
    for (name, path), before in states[0].items():
        if states[1].get((name, path), before) != before:
            raise Refused(
                f'{describe_layer(name, forward.layers[name])} changes "{path}" in each call, '
                "which an export would fix; keep state in a buffer that __init__ fills, and draw "
                "random numbers with torch"
            )
    try:
        torch.testing.assert_close(*outputs, rtol=1e-3, atol=1e-5, equal_nan=True)
    except AssertionError:
        raise Refused(
            f"{describe_layer('', forward.module)} gives other results when it is called again, so "
            "it keeps state that an export would fix; keep that in a buffer that __init__ fills"
        ) from None


def named_state(layer: nn.Module) -> Iterator[tuple[str, object]]:
    for name, value in vars(layer).items():
        yield from value.items() if name in ("_buffers", "_parameters") else [(name, value)]


@contextmanager
def unfrozen(module: nn.Module) -> Iterator[None]:
    """`--train` may wake a frozen weight, whose gradient then passes Functions too."""
    frozen = [x for x in module.parameters() if x.is_floating_point() and not x.requires_grad]
    try:
        for x in frozen:
            x.requires_grad_(True)
        yield
    finally:
        for x in frozen:
            x.requires_grad_(False)


def rehearse(forward: Forward, inputs: Inputs, training: bool) -> Rehearsal:
    refuse_gradient_hooks(forward)
    rehearsal = Rehearsal()
    torch.default_generator.manual_seed(SEED)
    try:
        with keeping_state(forward.module), unfrozen(forward.module):
            with watching_host_randomness(forward), Watch(rehearsal):
                outputs = forward.run(inputs, training)
            if training:
                rehearsal.functions = find_custom_functions(outputs.values())
        refuse_python_state(forward, inputs, training)
    except Refused:
        raise
    except Hazard as hazard:
        raise Refused(f"{forward.locate(hazard.__traceback__)} {hazard}") from None
    except Exception as error:
        raise Refused(
            f"{forward.locate(error.__traceback__)} fails on the example "
            f"({describe_shapes(inputs)}) in {'training' if training else 'eval'} mode: "
            f"{type(error).__name__}: {error}"
        ) from error
    rehearsal.shapes = {name: x.shape for name, x in outputs.items()}
    rehearsal.floats = {name for name, x in outputs.items() if x.is_floating_point()}
    return rehearsal


def accepts(forward: Forward, inputs: Inputs) -> bool:
    """Whether the module takes such a batch in both modes."""
    try:
        with keeping_state(forward.module), torch.no_grad():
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
        with keeping_state(forward.module), torch.no_grad():
            results.append(next(iter(forward.run(batch, training=True).values())))
    if results[0].shape == results[1].shape and not torch.equal(*results):
        raise Refused(
            "forward's optional argument `label` changes its output, but the batch's label is for "
            "the loss; rename the argument, and pass the labels under both names"
        )
