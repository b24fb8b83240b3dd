"""Tensors on their way to the library, which reads them in place, and back, which copies them."""

from __future__ import annotations

import ctypes as c
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from weft._errors import Refused
from weft._library import DLDataType, DLDevice, DLTensor, NamedTensor, Tensors, decode, encode

Array: TypeAlias = NDArray[Any]

_CPU, _CUDA = 1, 2
_LEGACY_DEFAULT_STREAM = 1  # DLPack's number for the stream that a model waits for
_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}  # DLPack's, by NumPy's kind
_KINDS = {code: kind for kind, code in _CODES.items()}
_BFLOAT = 4

# A DLManagedTensor starts with its DLTensor.
_open_capsule = c.PYFUNCTYPE(c.POINTER(DLTensor), c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)


def is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def _describe_array(array: Array) -> tuple[DLTensor, object]:
    """Not by __dlpack__, which in older NumPy refuses booleans and arrays that are read-only."""
    if array.dtype.kind not in _CODES:
        raise TypeError(f"its type is {array.dtype}, but must be a float, an integer or a boolean")
    if not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    sizes = c.c_int64 * array.ndim
    tensor = DLTensor(
        array.ctypes.data,
        DLDevice(_CPU, 0),
        array.ndim,
        DLDataType(_CODES[array.dtype.kind], 8 * array.itemsize, 1),
        sizes(*array.shape),
        None if array.flags.c_contiguous else sizes(*(s // array.itemsize for s in array.strides)),
    )
    return tensor, array


def _describe_dlpack(value: Any) -> tuple[DLTensor, object]:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        value = value.detach() if value.requires_grad else value
        value = value.resolve_neg()  # DLPack has no place for a negation that is pending
        on_gpu = value.is_cuda
    else:
        on_gpu = value.__dlpack_device__()[0] == _CUDA
    # The producer makes the given stream wait for its current one.
    capsule = value.__dlpack__(stream=_LEGACY_DEFAULT_STREAM) if on_gpu else value.__dlpack__()
    return _open_capsule(capsule, b"dltensor").contents, capsule


def describe(label: str, value: object) -> tuple[DLTensor, object]:
    """The tensor, which is valid while the second result lives. `label` is for messages."""
    try:
        if is_tensor(value) and not isinstance(value, np.ndarray):
            return _describe_dlpack(value)
        if value is None or isinstance(value, str | bytes):
            raise TypeError(f"it is {value!r:.40}, but must be a tensor or an array")
        return _describe_array(np.asarray(value))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise Refused(f"{label}: {error}") from error


def lend(named: Sequence[tuple[str, object]]) -> tuple[Tensors, object]:
    """Like `describe`, for a batch. Tensors that go by position have empty names."""
    items, owners = (NamedTensor * len(named))(), []
    for i, (name, value) in enumerate(named):
        tensor, owner = describe(f'"{name}"' if name else f"item {i} of the batch", value)
        items[i] = NamedTensor(encode(name), tensor)
        owners.append(owner)
    return Tensors(items, len(named)), owners


def shape_of(tensor: DLTensor) -> tuple[int, ...]:
    return tuple(tensor.shape[: tensor.ndim])


def copy_out(tensor: DLTensor) -> Array:
    """The library's results are row-major views that its next call ends, so Python keeps a copy."""
    if tensor.dtype.code == _BFLOAT:
        dtype = "u2"
    else:
        dtype = f"{_KINDS[tensor.dtype.code]}{tensor.dtype.bits // 8}"
    array = np.empty(shape_of(tensor), dtype)
    if array.size:
        c.memmove(array.ctypes.data, tensor.data + tensor.byte_offset, array.nbytes)
    return widen_bfloat16(array) if tensor.dtype.code == _BFLOAT else array


def widen_bfloat16(bits: Array) -> Array:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    wide = bits.astype(np.uint32)
    wide <<= np.uint32(16)
    return wide.view(np.float32)


def by_name(tensors: Tensors) -> dict[str, DLTensor]:
    return {decode(item.name): item.tensor for item in tensors.items[: tensors.count]}
