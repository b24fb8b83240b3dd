"""The structs and functions of include/weft/, for ctypes, which releases the GIL in each call."""

from __future__ import annotations

import ctypes as c
import os
from collections.abc import Iterable, Sequence
from typing import Any

from weft import _paths
from weft._errors import BY_STATUS, Error, Refused

Handle = c.c_void_p
Status = c.c_void_p
NoteCallback = c.CFUNCTYPE(None, c.c_ssize_t, c.c_char_p)  # the context serves as a number
FilePath = str | os.PathLike[str]


class Strings(c.Structure):
    _fields_ = (("items", c.POINTER(c.c_char_p)), ("count", c.c_int))


class Numbers(c.Structure):
    _fields_ = (("items", c.POINTER(c.c_double)), ("count", c.c_int))


class Parallel(c.Structure):
    _fields_ = (("data", c.c_int), ("pipeline", c.c_int), ("tensor", c.c_int))


class DLDevice(c.Structure):
    _fields_ = (("device_type", c.c_int), ("device_id", c.c_int32))


class DLDataType(c.Structure):
    _fields_ = (("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16))


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", DLDevice),
        ("ndim", c.c_int32),
        ("dtype", DLDataType),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class NamedTensor(c.Structure):
    _fields_ = (("name", c.c_char_p), ("tensor", DLTensor))


class Tensors(c.Structure):
    _fields_ = (("items", c.POINTER(NamedTensor)), ("count", c.c_int))


class JobOptions(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        ("transport", c.c_int),
        ("on_note", NoteCallback),
        ("context", c.c_void_p),
        ("timeout", c.c_double),
        ("ranks", c.c_int),
        ("communicator", c.c_int),
    )


class ModelOptions(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        ("path", c.c_char_p),
        ("bytes", c.c_char_p),
        ("byte_count", c.c_size_t),
        ("inference_only", c.c_bool),
        ("shared", Strings),
        ("loss", c.c_int),
        ("output", c.c_char_p),
        ("optimizer", c.c_int),
        ("learning_rate", c.c_double),
        ("momentum", c.c_double),
        ("weight_decay", c.c_double),
        ("beta1", c.c_double),
        ("beta2", c.c_double),
        ("epsilon", c.c_double),
        ("sparse_update", c.c_int),
        ("schedule", c.c_int),
        ("warmup", c.c_int64),
        ("steps", c.c_int64),
        ("clip_norm", c.c_double),
        ("seed", c.c_uint64),
        ("freeze", Strings),
        ("train", Strings),
        ("batch_norm", c.c_int),
        ("keep", c.c_int),
        ("parallel", Parallel),
        ("micro_batches", c.c_int),
        ("shard", c.c_int),
        ("device", c.c_int),
        ("kernels", c.c_int),
        ("threads", c.c_int),
        ("precision", c.c_int),
        ("class_axis", c.c_int),
        ("normalize", Strings),
        ("eval_random", Strings),
        ("output_holds", c.c_int),
        ("sample_axes", Strings),
        ("stream", c.c_void_p),
        ("chooses_mesh", c.c_int64),
        ("class_weights", Numbers),
        ("positive_weights", Numbers),
        ("label_smoothing", c.c_double),
        ("huber_delta", c.c_double),
        ("added_losses", Strings),
        ("groups", Strings),
        ("ema_decay", c.c_double),
        ("augment", Strings),
        ("outputs", Strings),
    )


_out = c.POINTER

# The type of each function's result, and then those of its arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "weft_version": (c.c_char_p,),
    "weft_nearest_name": (c.c_char_p, c.c_char_p, Strings),
    "weft_count_gpus": (Status, _out(c.c_int)),
    "weft_status_code": (c.c_int, Status),
    "weft_status_message": (c.c_char_p, Status),
    "weft_status_free": (None, Status),
    "weft_job_open": (Status, c.POINTER(JobOptions), _out(Handle)),
    "weft_job_rank": (c.c_int, Handle),
    "weft_job_size": (c.c_int, Handle),
    "weft_job_all_gather": (Status, Handle, c.c_char_p, c.c_size_t, c.c_char_p),
    "weft_job_finish": (Status, Handle),
    "weft_job_failed_alone": (c.c_bool, Handle),
    "weft_job_abort": (None, Handle, c.c_int),
    "weft_job_close": (None, Handle),
    "weft_model_options_init": (None, c.POINTER(ModelOptions), c.c_size_t),
    "weft_model_open": (Status, Handle, c.POINTER(ModelOptions), Tensors, _out(Handle)),
    "weft_model_close": (None, Handle),
    "weft_model_step": (Status, Handle, Tensors, _out(c.c_double)),
    "weft_model_gradients": (Status, Handle, Tensors, _out(c.c_double), _out(Tensors)),
    "weft_model_run": (Status, Handle, Tensors, _out(Tensors)),
    "weft_model_steps": (c.c_int64, Handle),
    "weft_model_gradient_norm": (c.c_double, Handle),
    "weft_model_set_learning_rate": (Status, Handle, c.c_double),
    "weft_model_parameters": (Tensors, Handle),
    "weft_model_read": (Status, Handle, c.c_char_p, _out(DLTensor)),
    "weft_model_write": (Status, Handle, c.c_char_p, c.POINTER(DLTensor)),
    "weft_model_checkpoint": (Status, Handle, c.c_char_p),
    "weft_model_restore": (Status, Handle, c.c_char_p, _out(c.c_int64)),
    "weft_model_save": (Status, Handle, c.c_char_p),
    "weft_model_save_average": (Status, Handle, c.c_char_p),
}

# The first runtime to be loaded under this name serves the library too, in the place of its own.
# Two pools of threads would fight for the cores.
if _paths.python_has_openmp():
    c.CDLL("libgomp.so.1")
lib = c.CDLL(str(_paths.library()))
for _name, (_result, *_arguments) in _FUNCTIONS.items():
    getattr(lib, _name).restype = _result
    getattr(lib, _name).argtypes = _arguments


def encode(text: str) -> bytes:
    """A name for C, where a NUL would cut it short."""
    if not isinstance(text, str) or "\0" in text:
        raise Refused(f"found {text!r}, expected a text without a NUL character")
    return text.encode(errors="surrogateescape")


def decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def encode_path(path: FilePath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Refused(f"found {path!r}, expected a path without a NUL character")
    return encoded


def strings(items: Sequence[str]) -> Strings:
    return Strings((c.c_char_p * len(items))(*map(encode, items)), len(items))


def hint(typed: str, names: Iterable[str]) -> str:
    """Words to append to a message, if one of `names` is close to what was typed."""
    meant = lib.weft_nearest_name(encode(typed), strings(list(names)))
    return f' (did you mean "{decode(meant)}"?)' if meant else ""


def error_of(status: int) -> Error:
    """Consumes the status."""
    message = lib.weft_status_message(status).decode(errors="replace")
    kind = BY_STATUS[lib.weft_status_code(status)]
    lib.weft_status_free(status)
    return kind(message)
