"""Working on the user's module without changing it.

The module is not copied, since a copy's closures and hooks would still point at the original.
Instead its state is swapped for copies, and put back afterwards.
"""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from weft import Refused
from weft.exporting.examples import on_the_host

WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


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
    owners: dict[int, str] = {}
    for name, x in [*module.named_parameters(), *module.named_buffers()]:
        if nn.parameter.is_lazy(x) or x.is_meta:
            raise Refused(f'"{name}" has no values yet; load its weights, or run the module once')
        if x.is_complex() or x.is_quantized or x.layout != torch.strided:
            raise Refused(
                f'"{name}" is complex, quantized or sparse; weft takes dense, real tensors'
            )
        if x.numel() and x.requires_grad and owners.setdefault(x.data_ptr(), name) != name:
            raise Refused(
                f'"{name}" and "{owners[x.data_ptr()]}" are two parameters in the same memory; '
                "to tie them, assign one Parameter to both"
            )


def stand_in(value: Any, copies: dict[int, Tensor]) -> Any:
    """What takes an attribute's place. A tensor that is held twice gets one copy."""
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        if id(value) not in copies:
            copies[id(value)] = on_the_host(value)
        return copies[id(value)]
    if isinstance(value, dict):
        result = copy.copy(value)
        for key, item in value.items():
            result[key] = stand_in(item, copies) if isinstance(item, Tensor) else item
        return result
    return copy.copy(value) if isinstance(value, (list, set)) else value


def restore_attributes(layer: nn.Module, attributes: dict[str, Any]) -> None:
    vars(layer).clear()
    vars(layer).update(attributes)


def restore_parameter(parameter: nn.Parameter, data: Tensor, gradient: Tensor | None) -> None:
    parameter.grad = None
    parameter.data = data
    parameter.grad = gradient


@contextmanager
def borrowed(module: nn.Module) -> Iterator[None]:
    """Inside, the module's tensors are copies on the CPU, and any attribute may be changed."""
    check_module(module)
    copies: dict[int, Tensor] = {}
    with ExitStack() as undo:
        for parameter in module.parameters():
            undo.callback(restore_parameter, parameter, parameter.data, parameter.grad)
            parameter.grad = None
            parameter.data = on_the_host(parameter)
        for layer in module.modules():
            attributes = dict(vars(layer))
            undo.callback(restore_attributes, layer, attributes)
            vars(layer).update({name: stand_in(x, copies) for name, x in attributes.items()})
        yield


@contextmanager
def keeping_buffers(module: nn.Module) -> Iterator[None]:
    """Undoes what a forward pass does to the buffers."""
    kept = [
        (layer, name, x, x.clone())
        for layer in module.modules()
        for name, x in layer.named_buffers(recurse=False, remove_duplicate=False)
    ]
    try:
        yield
    finally:
        for layer, name, x, value in kept:
            layer._buffers[name] = x.detach_() if x.grad_fn else x
            x.data = value
