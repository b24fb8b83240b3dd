"""Trains one very large weight for a step, resumes for another, and checks every saved element.
Prints each rank's peak memory.

    python bench/large_tensor.py matrix --gib 2.01 --ranks 2 -- --kernels portable
    python bench/large_tensor.py table --gib 8.01 --ranks 2 -- --shard all

A matrix has a dense gradient, which the ranks sum whole. A table of over 8 GiB has over 2^31
elements. The disk needs room for four times the weight.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

ROOT = Path(__file__).resolve().parents[1]
WIDTH, STEPS = 4096, 2
MEASURE = """import os, resource, subprocess, sys
status = subprocess.call(sys.argv[1:], close_fds=False)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(f"rank {os.environ['OMPI_COMM_WORLD_RANK']}: {peak / 1024:.0f} MiB at most")
sys.exit(status)"""


def write_inputs(folder: Path, kind: str, rows: int, used: list[int], inline: bool) -> None:
    """Sample i reads row used[i]. The last element of each row is its number, the others 0."""
    with (folder / "w.data").open("wb") as file:
        for first in range(0, rows, 1024):
            file.write(untrained_rows(first, rows).tobytes())
    weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[rows, WIDTH])
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="w.data")
    if kind == "table":
        node = helper.make_node("Gather", ["w", "x"], ["y"])
        x = helper.make_tensor_value_info("x", TensorProto.INT64, ["batch"])
        np.savez(folder / "data.npz", x=used)
    else:
        node = helper.make_node("MatMul", ["x", "w"], ["y"])
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", rows])
        np.savez(folder / "data.npz", x=np.equal.outer(used, np.arange(rows)).astype(np.float32))
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", WIDTH])
    graph = helper.make_graph([node], "large", [x], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    if inline:
        onnx.load_external_data_for_model(model, str(folder))
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def untrained_rows(first: int, rows: int) -> "np.typing.NDArray[np.float32]":
    """Up to 1024 of them."""
    numbers = np.arange(first, min(first + 1024, rows))
    block = np.zeros((len(numbers), WIDTH), np.float32)
    block[:, -1] = numbers
    return block


def check(folder: Path, rows: int, used: list[int]) -> None:
    """The rate is such that each step takes exactly 1 from each element of a used row."""
    (saved,) = onnx.load(folder / "out/model.onnx", load_external_data=False).graph.initializer
    place = {entry.key: entry.value for entry in saved.external_data}
    if not place:
        sys.exit("the weight was saved inside the model; use a larger --gib")
    with (folder / "out" / place["location"]).open("rb") as file:
        file.seek(int(place["offset"]))
        for first in range(0, rows, 1024):
            expected = untrained_rows(first, rows)
            expected[[row - first for row in used if 0 <= row - first < 1024]] -= STEPS
            if file.read(expected.nbytes) != expected.tobytes():
                sys.exit(f"the saved weight is wrong within 1024 rows of row {first}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["matrix", "table"])
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--gib", type=float, required=True)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--inline", action="store_true", help="store it inside the model file")
    parser.add_argument("flags", nargs="*", help="more for weft, after --")
    options = parser.parse_intermixed_args()
    rows = int(options.gib * 2**30 / 4 / WIDTH)
    used = [0, rows // 3, rows - 2, rows - 1]
    programs = options.build.resolve() / "bin"
    line = [ROOT / "scripts/one-machine.sh", programs / "mpirun", "-np", str(options.ranks)]
    line += [sys.executable, "-c", MEASURE, programs / "weft", "train", "model.onnx"]
    line += ["--data", "data.npz", "--loss", "output:y", "--out", "out", "--resume", "--keep", "1"]
    line += ["--optimizer", "sgd", "--lr", str(len(used) * WIDTH), *options.flags]
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), options.kind, rows, used, options.inline)
        for step in range(1, STEPS + 1):
            subprocess.run([*line, "--steps", str(step)], cwd=folder, check=True)
        check(Path(folder), rows, used)
    print(f"all {rows * WIDTH} elements ({rows * WIDTH * 4 / 2**20:.0f} MiB) are right")


if __name__ == "__main__":
    main()
