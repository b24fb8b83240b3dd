"""Trains model.onnx with `normalize`, and runs the result twice, in a locale with a decimal comma.

Run by test_normalization.py, with the library's path.
"""

import ctypes as c
import locale

import numpy as np

from dlpack_client import MSE, ModelOptions, Tensors, arrays_of, batch_of, do, weft


class Strings(c.Structure):
    _fields_ = (("items", c.POINTER(c.c_char_p)), ("count", c.c_int))


class TrainOptions(c.Structure):
    """As far as it is needed."""

    _fields_ = (
        ("size", c.c_size_t),
        ("model", c.c_char_p),
        ("out", c.c_char_p),
        ("overwrite", c.c_bool),
        ("data", Strings),
        ("validation", Strings),
        ("normalize", Strings),
        ("loss", c.c_int),
        ("output", c.c_char_p),
    )


def one(text):
    return Strings((c.c_char_p * 1)(text), 1)


def main():
    locale.setlocale(locale.LC_NUMERIC, "comma")
    assert locale.str(0.5) == "0,5"
    job, model, results = c.c_void_p(), c.c_void_p(), Tensors()
    do("job_open", c.byref(c.c_size_t(c.sizeof(c.c_size_t))), c.byref(job))
    training = TrainOptions(c.sizeof(TrainOptions), b"model.onnx", b"out", loss=MSE)
    training.data, training.normalize = one(b"data.npz"), one(b"x=8.5,2.5")
    do("train", job, c.byref(training))

    batch = batch_of(x=np.load("data.npz")["x"].astype(np.float32))
    options = ModelOptions(c.sizeof(ModelOptions), b"out/model.onnx", inference_only=True)
    do("model_open", job, c.byref(options), batch, c.byref(model))
    for name in ("first", "second"):
        do("model_run", model, batch, c.byref(results))
        np.savez(name, **arrays_of(results))
    do("model_save", model, b"again.onnx")
    weft.weft_model_close(model)
    weft.weft_job_close(job)
    assert locale.str(0.5) == "0,5"


if __name__ == "__main__":
    main()
