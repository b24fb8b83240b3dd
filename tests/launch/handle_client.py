"""Trains through the model handle on the batches that `weft train --no-shuffle` would make.

Run by test_one_driver.py, with the library's path and the options as JSON. It trains model.onnx on
data.npz, saves handle.onnx, and leaves the losses, any error and each rank's last outputs in files.
"""

import ctypes as c
import json
import sys
from pathlib import Path

import numpy as np

from dlpack_client import ModelOptions, Tensors, arrays_of, batch_of, call, do, weft


class Options(c.Structure):
    """weft_model_options, as far as `class_axis`."""

    _fields_ = (
        *ModelOptions._fields_,
        ("optimizer", c.c_int),
        ("learning_rate", c.c_double),
        ("other_rates", c.c_double * 5),
        ("update_and_schedule", c.c_int * 2),
        ("warmup_to_train", c.c_int64 * 8),
        ("batch_norm_and_keep", c.c_int * 2),
        ("data", c.c_int),
        ("pipeline", c.c_int),
        ("tensor", c.c_int),
        ("micro_batches", c.c_int),
        ("shard_to_precision", c.c_int * 5),
        ("class_axis", c.c_int),
    )


def rows_of(data, first, end):
    """A ragged array's offsets count from the first of the values that are passed."""
    rows = {}
    for name in (name for name in data if not name.endswith(".offsets")):
        if f"{name}.offsets" in data:
            offsets = data[f"{name}.offsets"][first : end + 1].astype(np.int64)
            rows[name] = data[name][offsets[0] : offsets[-1]]
            rows[f"{name}.offsets"] = offsets - offsets[0]
        else:
            rows[name] = data[name][first:end]
    return rows


def main():
    given, data = json.loads(sys.argv[2]), dict(np.load("data.npz"))
    batch, epochs, samples = given.pop("batch"), given.pop("epochs"), len(data["label"])
    job, model, loss, outputs = c.c_void_p(), c.c_void_p(), c.c_double(), Tensors()
    do("job_open", c.byref(c.c_size_t(c.sizeof(c.c_size_t))), c.byref(job))
    rank, ranks = weft.weft_job_rank(job), weft.weft_job_size(job)

    def share(first, end):
        """Uneven, and on three ranks often empty."""
        bounds = [first + (end - first) * r * r // ranks**2 for r in range(ranks + 1)]
        return batch_of(**rows_of(data, *bounds[rank : rank + 2]))

    options = Options()
    weft.weft_model_options_init(c.byref(options), c.c_size_t(c.sizeof(options)))
    for name, value in {"path": b"model.onnx", **given}.items():
        setattr(options, name, value)
    losses, error = [], call("model_open", job, c.byref(options), share(0, batch), c.byref(model))
    for first in [*range(0, samples, batch)] * epochs:
        rows = share(first, min(first + batch, samples))
        if error := error or call("model_step", model, rows, c.byref(loss)):
            break
        losses.append(loss.value)
    if not error:
        do("model_run", model, share(0, samples), c.byref(outputs))
        np.save(f"y{rank}.npy", arrays_of(outputs)["y"])
        do("model_save", model, b"handle.onnx")
    Path(f"handle{rank}.json").write_text(json.dumps({"losses": losses, "error": error}))
    weft.weft_model_close(model)
    weft.weft_job_close(job)


if __name__ == "__main__":
    main()
