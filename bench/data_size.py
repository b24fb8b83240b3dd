"""Do start-up time and private memory stay put when there are ten times the samples?

Trains a small classifier on shuffled rows of 784 floats, from each mapped format, on one rank and
on two. Needs NumPy, onnx, and `weft` and `mpirun` on PATH; takes about 1 GiB of disk.
Exits 1 if ten times the samples add over 0.25 s before step 1 ends, or over 8 MiB to a rank.
"""

import argparse
import json
import re
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

FEATURES, CLASSES, STEPS = 784, 10, 500
Arrays = dict[str, np.ndarray]


def write_model(path: Path) -> None:
    port = helper.make_tensor_value_info
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "linear",
        [port("x", TensorProto.FLOAT, ["batch", FEATURES])],
        [port("y", TensorProto.FLOAT, ["batch", CLASSES])],
        [numpy_helper.from_array(np.zeros((FEATURES, CLASSES), np.float32), "w")],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), str(path))


def write_npz(folder: Path, arrays: Arrays) -> str:
    np.savez(folder / "data.npz", x=arrays["x"], label=arrays["label"])
    return "--data data.npz"


def write_npy(folder: Path, arrays: Arrays) -> str:
    for name, array in arrays.items():
        np.save(folder / name, array)
    return " ".join(f"--data {name}={name}.npy" for name in arrays)


def write_safetensors(folder: Path, arrays: Arrays) -> str:
    header, end = {}, 0
    for name, array in arrays.items():
        offsets = [end, end := end + array.nbytes]
        dtype = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    with (folder / "data.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for array in arrays.values():
            array.tofile(file)
    return "--data data.safetensors"


WRITERS = {"npz": write_npz, "npy": write_npy, "safetensors": write_safetensors}


def private_mib(pid: int) -> float:
    """The most that a `weft` in the tree of this process holds, and no file backs."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:  # it has ended
        return 0
    own = re.search(r"^Name:\tweft$.*^RssAnon:\s*(\d+)", status, re.DOTALL | re.MULTILINE)
    below = [private_mib(int(child)) for child in " ".join(lists).split()]
    return max([int(own[1]) / 1024 if own else 0, *below])


def train(folder: Path, sources: str, ranks: int) -> tuple[float, float]:
    """The seconds from launch to the end of step 1, and a rank's peak private MiB after that."""
    launcher = f"mpirun --allow-run-as-root --oversubscribe -np {ranks}" if ranks > 1 else ""
    flags = f"--loss cross-entropy --batch 256 --steps {STEPS} --out run --overwrite"
    command = f"{launcher} weft train model.onnx {sources} {flags}".split()
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as job:
        assert job.stderr
        next(line for line in job.stderr if line.startswith("step 1/"))
        seconds = time.perf_counter() - start
        while job.poll() is None:
            peak = max(peak, private_mib(job.pid))
            time.sleep(0.01)
    if job.returncode or not peak:
        raise RuntimeError(f"{' '.join(command)} failed, or ended before it could be measured")
    return seconds, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=30_000)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    args = parser.parse_args()
    random, sizes, grew = np.random.default_rng(0), (args.samples, 10 * args.samples), False
    x = np.tile(random.random((args.samples, FEATURES), np.float32), (10, 1))
    label = random.integers(0, CLASSES, len(x))
    for name in args.formats:
        results = {}
        for samples in sizes:
            with tempfile.TemporaryDirectory() as scratch:
                write_model(Path(scratch, "model.onnx"))
                sources = WRITERS[name](Path(scratch), {"x": x[:samples], "label": label[:samples]})
                for ranks in (1, 2):
                    results[ranks, samples] = train(Path(scratch), sources, ranks)
        for ranks in (1, 2):
            (seconds, mib), (more_seconds, more_mib) = (results[ranks, size] for size in sizes)
            print(
                f"{name}, ranks {ranks}, {sizes[0]} -> {sizes[1]} samples:",
                f"step 1 ends at {seconds:.2f} -> {more_seconds:.2f} s,",
                f"private memory {mib:.1f} -> {more_mib:.1f} MiB",
                flush=True,
            )
            grew |= more_seconds > seconds + 0.25 or more_mib > mib + 8
    return int(grew)


if __name__ == "__main__":
    sys.exit(main())
