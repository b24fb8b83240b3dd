"""Working on the user's module without changing it.

The module is not copied, since a copy's closures and hooks would still point at the original.
Instead its state is swapped for copies, and put back afterwards.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from weft import Refused
from weft.exporting.examples import on_the_host

WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)
GENERATORS = (Random, np.random.Generator, np.random.RandomState)
# An attribute of the copy of a tensor that is a view of a parameter, or was computed from one.
# Its value is the tensor's name.
FOLLOWS_WEIGHTS = "weft_follows_weights"


def describe_layer(name: str, layer: nn.Module) -> str:
    kind = type(layer).__name__
    return f'layer "{name}" ({kind})' if name else f"the module ({kind})"


def check_module(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        if isinstance(layer, WRAPPERS):
            raise Refused(
                f"{describe_layer(name, layer)} is a wrapper; pass its .module, which weft spreads"
            )
        if isinstance(layer, torch.jit.ScriptModule):
            raise Refused(
                f"{describe_layer(name, layer)} is TorchScript; pass the module that it was made of"
            )
    tensors = [*module.named_parameters(), *module.named_buffers()]
    for name, x in tensors:
        if nn.parameter.is_lazy(x) or x.is_meta:
            raise Refused(f'"{name}" has no values yet; load its weights, or run the module once')
        if x.is_complex() or x.is_quantized or x.layout != torch.strided:
            raise Refused(f'"{name}" is complex, quantized or sparse, but must be dense and real')
    placed = sorted((one for one in tensors if one[1].numel()), key=lambda one: one[1].data_ptr())
    for (name, x), (next_name, y) in pairwise(placed):
        if (x.requires_grad or y.requires_grad) and overlap(x, y):
            raise Refused(
                f'"{name}" and "{next_name}" are two tensors in the same memory; to tie them, '
                "assign one Parameter to both"
            )


def overlap(x: Tensor, y: Tensor) -> bool:
    """y does not start before x. Strided tensors may interleave, as a complex one's parts do."""
    reach = x.nbytes if x.is_contiguous() else 1
    return bool(x.device == y.device and y.data_ptr() < x.data_ptr() + reach)


def all_layers(module: nn.Module) -> list[nn.Module]:
    """With those that a plain list or dict hides from PyTorch, as is often done with a teacher."""
    found = {module: None}
    pending = [module]
    while pending:
        for value in vars(pending.pop()).values():
            items = value.values() if isinstance(value, dict) else value
            for item in items if isinstance(value, (dict, list, tuple)) else [value]:
                if isinstance(item, nn.Module) and item not in found:
                    found[item] = None
                    pending.append(item)
    return list(found)


class StandIns:
    """Copies of attributes, down to any layers and parameters in them. What two attributes share,
    their copies share too."""

    def __init__(self, module: nn.Module) -> None:
        self.copies: dict[int, Any] = {}
        self.weights = {x.untyped_storage().data_ptr() for x in module.parameters() if x.numel()}

    def of_tensor(self, x: Tensor, name: str) -> Tensor:
        result = on_the_host(x)
        is_view = x.layout == torch.strided and x.untyped_storage().data_ptr() in self.weights
        if x.grad_fn or is_view or hasattr(x, FOLLOWS_WEIGHTS):
            setattr(result, FOLLOWS_WEIGHTS, name)
        return result

    def of(self, value: Any, name: str) -> Any:
        if id(value) in self.copies:
            return self.copies[id(value)]
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
            self.copies[id(value)] = self.of_tensor(value, name)
        elif isinstance(value, (set, np.ndarray, *GENERATORS)):
            self.copies[id(value)] = (
                value.copy() if isinstance(value, set) else copy.deepcopy(value)
            )
        elif isinstance(value, (dict, list, deque)):
            result = self.copies[id(value)] = copy.copy(value)
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if (own := self.of(item, name)) is not item:
                    result[key] = own
        elif type(value) is tuple:
            self.copies[id(value)] = tuple(self.of(item, name) for item in value)
        return self.copies.get(id(value), value)


def restore_attributes(layer: nn.Module, attributes: dict[str, Any]) -> None:
    vars(layer).clear()
    vars(layer).update(attributes)


@contextmanager
def keeping_state(module: nn.Module) -> Iterator[None]:
    """Inside, buffers and other attributes are copies, so whatever forward does is undone."""
    stand_ins = StandIns(module)
    with ExitStack() as undo:
        for layer in all_layers(module):
            attributes = dict(vars(layer))
            undo.callback(restore_attributes, layer, attributes)
            vars(layer).update({name: stand_ins.of(x, name) for name, x in attributes.items()})
        yield


@contextmanager
def other_weights(
    parameters: Iterable[nn.Parameter], change: Callable[[Tensor, int], Tensor]
) -> Iterator[None]:
    """Inside, each parameter has the value that `change` makes of its own and of its number."""
    kept = [(x, x.data, x.grad) for x in parameters]
    try:
        for i, (x, value, _) in enumerate(kept):
            x.grad, x.data = None, change(value, i)
        yield
    finally:
        for x, value, gradient in kept:
            x.grad, x.data = None, value
            x.grad = gradient


@contextmanager
def borrowed(module: nn.Module) -> Iterator[None]:
    """Inside, the module's tensors are copies on the CPU, and any attribute may be changed."""
    check_module(module)
    parameters = {x for layer in all_layers(module) for x in layer.parameters(recurse=False)}
    with keeping_state(module), other_weights(parameters, lambda x, _: on_the_host(x)):
        yield
