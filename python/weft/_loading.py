"""Loading trained values into the PyTorch module that they were exported from."""

from __future__ import annotations

import os
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING

from weft._errors import Refused
from weft._library import FilePath, hint
from weft._optional import require
from weft._tensors import Array, widen_bfloat16

if TYPE_CHECKING:
    import onnx
    import torch

_TORCH_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"


def _tensors_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """A tied tensor comes under each of its names."""
    import torch

    if not isinstance(module, torch.nn.Module):
        raise Refused(f"found a {type(module).__name__}, expected a torch.nn.Module to load into")
    return {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


def match(
    module: torch.nn.Module, shapes: Mapping[str, Sequence[int]]
) -> tuple[dict[str, torch.Tensor], list[str]]:
    """The module's tensor for each name, and the names of its parameters that are left over."""
    tensors, kind = _tensors_of(module), type(module).__name__
    for name, shape in shapes.items():
        if name not in tensors:
            raise Refused(
                f'{kind} has no parameter or buffer "{name}"{hint(name, tensors)}; load into the '
                "module that was exported"
            )
        if tuple(tensors[name].shape) != tuple(shape):
            raise Refused(
                f'"{name}" has shape {list(shape)}, but {list(tensors[name].shape)} in {kind}'
            )
        if tensors[name].is_meta:
            raise Refused(f'"{name}" of {kind} is on the meta device; call to_empty() first')
    loaded = {id(tensors[name]) for name in shapes}
    lacking = [name for name, weight in module.named_parameters() if id(weight) not in loaded]
    if lacking and not shapes:
        raise Refused(f'the model has no parameter of {kind}, such as "{lacking[0]}"')
    return {name: tensors[name] for name in shapes}, lacking


def assign(target: torch.Tensor, value: Array) -> None:
    """In place, so that ties, the dtype and the device stay."""
    import torch

    with torch.no_grad():
        target.copy_(torch.from_numpy(value if value.flags.writeable else value.copy()))


def _array_of(tensor: onnx.TensorProto) -> Array:
    from onnx import numpy_helper

    array = numpy_helper.to_array(tensor)
    return widen_bfloat16(array.view("u2")) if tensor.data_type == tensor.BFLOAT16 else array


def _names_in_file(graph: onnx.GraphProto, known: Container[str]) -> dict[str, onnx.TensorProto]:
    """The initializer for each name that the module has, or must have. The rest are constants."""
    marks = {t.name: {e.key: e.value for e in t.metadata_props} for t in graph.initializer}
    if any("weft.role" in own for own in marks.values()):
        stored = [tensor for tensor in graph.initializer if "weft.role" in marks[tensor.name]]
    else:  # by torch.onnx.export
        recorded = {
            value.name
            for value in [*graph.input, *graph.value_info]
            if any(e.key == _TORCH_KIND and e.value == "PARAMETER" for e in value.metadata_props)
        }
        stored = [t for t in graph.initializer if t.name in known or t.name in recorded]
    found: dict[str, onnx.TensorProto] = {}
    for tensor in stored:
        names = [tensor.name, *marks[tensor.name].get("weft.aliases", "").splitlines()]
        found |= dict.fromkeys([name for name in names if name in known] or names, tensor)
    return found


def load_into(module: torch.nn.Module, path: FilePath) -> list[str]:
    """Copies the parameters and buffers of an ONNX file into the module that it was exported from.

    Returns the names of the module's parameters that the file lacks.
    """
    require("loading a file into a module", "torch", "onnx")
    import onnx

    known = _tensors_of(module)
    if not isinstance(path, str | os.PathLike):
        raise Refused(
            f"found a {type(path).__name__}, expected the path of an ONNX file; for a weft.Model, "
            "call model.load_into(module)"
        )
    try:
        graph = onnx.load(os.fspath(path), format="protobuf").graph
    except Exception as error:  # onnx and protobuf share no narrower class
        raise Refused(f"cannot read {path} as an ONNX model: {error}") from error
    stored = _names_in_file(graph, known)
    targets, lacking = match(module, {name: tensor.dims for name, tensor in stored.items()})
    for name, target in targets.items():
        assign(target, _array_of(stored[name]))
    return lacking
