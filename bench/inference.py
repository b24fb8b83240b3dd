"""Times `weft run` beside ONNX Runtime on the five workloads, and exits 1 if weft is slower on any.

Both get the same file, exported for inference, the same batches and a thread for each core, and
both leave all batches' outputs in one new array. ONNX Runtime has all its graph optimizations. Its
inputs and outputs are bound to views of those arrays, so it copies nothing, while weft's time
includes reading each batch. A batch's time runs from its start to the next one's, which for weft is
read from its trace; loading the model and writing the file are left out. The two take turns for
some rounds. A round's figure is the median batch after a warm-up, and each side's best round
counts. Their outputs must agree.

Needs what workloads.py needs, onnxruntime, and $WEFT or else `weft` on PATH.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime

from workloads import NAMES, PRESETS, WARM_UP, workload

THREADS = len(os.sched_getaffinity(0))

Round = tuple[float, np.ndarray]  # seconds a batch, and the last batch's output


def steady(starts: list[float]) -> float:
    return statistics.median(after - before for before, after in pairwise(starts[WARM_UP:]))


def run_weft(folder: Path, batch: int) -> Round:
    out, trace = folder / "out.npz", folder / "trace.json"
    command = [os.environ.get("WEFT", "weft"), "run", str(folder / "model.onnx")]
    command += ["--data", str(folder / "data.npz"), "--out", str(out), "--trace", str(trace)]
    command += ["--batch", str(batch), "--threads", str(THREADS), "--device", "cpu"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"weft exited with {done.returncode}: {done.stderr.strip()}")
    events = json.loads(trace.read_text())["traceEvents"]
    starts = sorted(event["ts"] / 1e6 for event in events if event["name"] == "batch")
    return steady(starts), np.load(out)["output"][-batch:].copy()


def run_onnx_runtime(folder: Path, batch: int) -> Round:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    data = np.load(folder / "data.npz")
    arrays = {port.name: data[port.name] for port in session.get_inputs()}
    feeds = [
        {name: array[first : first + batch] for name, array in arrays.items()}
        for first in range(0, len(data["label"]), batch)
    ]
    first = session.run(None, feeds[0])[0]
    outputs = np.empty((len(feeds), *first.shape), first.dtype)
    bindings = [session.io_binding() for _ in feeds]
    for binding, feed, output in zip(bindings, feeds, outputs, strict=True):
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("output", "cpu", 0, output.dtype, output.shape, output.ctypes.data)
    starts = []
    for binding in bindings:
        starts.append(time.perf_counter())
        session.run_with_iobinding(binding)
    return steady(starts), outputs[-1].copy()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    met = True
    print("| workload | batch | ONNX Runtime, ms | weft, ms | ratio |\n|---|---|---|---|---|")
    for name in arguments.workloads:
        job = workload(name, arguments.preset)
        ours, theirs = [], []
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            job.write(folder, training=False)
            for _ in range(arguments.rounds):
                reference_seconds, expected = run_onnx_runtime(folder, job.batch)
                seconds, found = run_weft(folder, job.batch)
                np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
                theirs.append(reference_seconds)
                ours.append(seconds)
        times = f"{1000 * min(theirs):.2f} | {1000 * min(ours):.2f}"
        print(f"| {name} | {job.batch} | {times} | {min(theirs) / min(ours):.2f} |", flush=True)
        met &= min(ours) <= min(theirs)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
