"""Uses libweft through ctypes, with NumPy's own DLPack capsules both ways.

Run by test_library.py, with the library's path and a model of y = tanh(x w), flat = x and
aside = x v, where v is all ones and lies in v.data.
"""

import ctypes as c
import sys
from pathlib import Path

import numpy as np


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("dtype", c.c_uint32),
        ("shape", c.c_void_p),
        ("strides", c.c_void_p),
        ("byte_offset", c.c_uint64),
    )


class Managed(c.Structure):
    _fields_ = (("tensor", Tensor), ("context", c.c_void_p), ("deleter", c.c_void_p))


class Named(c.Structure):
    _fields_ = (("name", c.c_char_p), ("tensor", Tensor))


class Tensors(c.Structure):
    _fields_ = (("items", c.POINTER(Named)), ("count", c.c_int))


class ModelOptions(c.Structure):
    """As far as it is needed."""

    _fields_ = (
        ("size", c.c_size_t),
        ("path", c.c_char_p),
        ("bytes", c.c_void_p),
        ("byte_count", c.c_size_t),
        ("inference_only", c.c_bool),
        ("shared", c.c_void_p * 2),
        ("loss", c.c_int),
        ("output", c.c_char_p),
    )


MSE = 2
CAPSULE_NAME = b"dltensor"
open_capsule = c.PYFUNCTYPE(c.POINTER(Managed), c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)
weft = c.CDLL(sys.argv[1])
weft.weft_status_message.restype = c.c_char_p
kept = []  # what the pointers lead to


def tensor_of(array):
    kept.append(array.__dlpack__())
    return open_capsule(kept[-1], CAPSULE_NAME).contents.tensor


def batch_of(**arrays):
    items = [Named(name.encode(), tensor_of(array)) for name, array in arrays.items()]
    return Tensors((Named * len(items))(*items), len(items))


class Lent:
    def __init__(self, tensor):
        self.managed = Managed(tensor)
        kept.append(self)

    def __dlpack__(self, **_):
        return new_capsule(c.addressof(self.managed), CAPSULE_NAME, None)

    def __dlpack_device__(self):
        return tuple(self.managed.tensor.device)


def arrays_of(tensors):
    items = tensors.items[: tensors.count]
    return {item.name.decode(): np.from_dlpack(Lent(item.tensor)) for item in items}


def call(name, *arguments):
    """Returns the message of an error, or None."""
    function = getattr(weft, f"weft_{name}")
    function.restype = c.c_void_p
    status = function(*arguments)
    return status and weft.weft_status_message(c.c_void_p(status)).decode()


def do(name, *arguments):
    message = call(name, *arguments)
    assert message is None, message


def main():
    random = np.random.default_rng(0)
    x, label, w = (random.normal(size=s).astype(np.float32) for s in [(6, 3), (6, 2), (3, 2)])
    job, model, loss, results = c.c_void_p(), c.c_void_p(), c.c_double(), Tensors()
    do("job_open", c.byref(c.c_size_t(c.sizeof(c.c_size_t))), c.byref(job))
    options = ModelOptions(size=c.sizeof(ModelOptions), path=sys.argv[2].encode(), loss=MSE)
    do("model_open", job, c.byref(options), batch_of(x=x, label=label), c.byref(model))
    do("model_write", model, b"w", c.byref(tensor_of(np.asfortranarray(w))))

    # Training does not need v, so it is first loaded after its file has been replaced.
    Path("zeros").write_bytes(bytes(Path("v.data").stat().st_size))
    Path("zeros").replace("v.data")

    forms = [x, x[2:], x[::-2], np.asfortranarray(x), x.astype(np.float64), x.astype(np.float16)]
    for form in forms:
        do("model_run", model, batch_of(x=form), c.byref(results))
        outputs = arrays_of(results)
        np.testing.assert_allclose(outputs["y"], np.tanh(form.astype(np.float32) @ w), atol=1e-6)
        np.testing.assert_allclose(outputs["aside"][:, 0], form.sum(1, np.float32), atol=1e-5)
        assert outputs["y"].ctypes.data == results.items[0].tensor.data
        np.testing.assert_array_equal(outputs["flat"], form.astype(np.float32))
        assert not np.shares_memory(outputs["flat"], form)
    assert "code 5" in call("model_run", model, batch_of(x=x.astype(np.complex64)), None)

    y = np.tanh(x @ w)
    gradient = x.T @ (2 * (y - label) * (1 - y * y)) / label.size
    do("model_gradients", model, batch_of(x=x, label=label), c.byref(loss), c.byref(results))
    np.testing.assert_allclose(loss.value, np.mean((y - label) ** 2), rtol=1e-6)
    np.testing.assert_allclose(arrays_of(results)["w"], gradient, atol=1e-6)

    # Adam, which is the default, first moves each weight by the learning rate.
    value = Tensor()
    do("model_step", model, batch_of(x=x, label=label), None)
    do("model_read", model, b"w", c.byref(value))
    np.testing.assert_allclose(np.from_dlpack(Lent(value)), w - 1e-3 * np.sign(gradient), atol=1e-6)
    weft.weft_model_close(model)
    weft.weft_job_close(job)
    print("exchanged")


if __name__ == "__main__":
    main()
