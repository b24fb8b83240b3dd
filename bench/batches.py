"""What does it cost to gather, convert and check a shuffled batch?

Trains a model that only averages its inputs, and prints the `data` time of a step. With --cold the
files are first dropped from the page cache. Needs NumPy, onnx, and `weft` on PATH.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

# The batch, the samples, each array's row and dtype, and further flags.
CASES: dict[str, tuple[int, int, dict[str, tuple[list[int], str]], str]] = {
    "vectors": (256, 60_000, {"x": ([784], "float32")}, ""),
    "bytes": (256, 60_000, {"x": ([784], "uint8")}, "--normalize x=33,78"),
    "images": (32, 4_000, {"x": ([3, 64, 64], "float32")}, ""),
    "table": (2048, 1_200_000, {"x": ([13], "float32"), "ids": ([8], "int64")}, ""),
}


def write_model(path: Path, arrays: dict[str, np.ndarray]) -> None:
    graph = helper.make_graph([], "means", [], [], [numpy_helper.from_array(np.ones(1, "f"), "w")])
    for name, array in arrays.items():
        dtype = TensorProto.INT64 if name == "ids" else TensorProto.FLOAT
        graph.input.append(helper.make_tensor_value_info(name, dtype, ["n", *array.shape[1:]]))
        graph.node.extend(
            [
                helper.make_node("Flatten", [name], [f"{name} flat"]),
                helper.make_node("Cast", [f"{name} flat"], [f"{name} real"], to=TensorProto.FLOAT),
                helper.make_node("ReduceMean", [f"{name} real"], [f"{name} mean"], axes=[1]),
            ]
        )
    graph.node.append(helper.make_node("Sum", [*(f"{name} mean" for name in arrays), "w"], ["y"]))
    graph.output.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 1]))
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), str(path))


def drop_from_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(folder: Path, case: str, steps: int, cold: bool, scale: int) -> float:
    batch, samples, rows, flags = CASES[case]
    samples *= scale
    arrays = {name: np.ones((samples, *row), dtype) for name, (row, dtype) in rows.items()}
    write_model(folder / "model.onnx", arrays)
    for name, array in {**arrays, "label": np.ones(samples, np.float32)}.items():
        np.save(folder / name, array)
        flags += f" --data {name}={name}.npy"
        if cold:
            drop_from_cache(folder / f"{name}.npy")
    flags += f" --batch {batch} --steps {steps}"
    command = f"weft train model.onnx --loss bce --train w --out run {flags}"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    records = map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
    return float(next(record["time"]["data"] for record in records if "time" in record)) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--scale", type=int, default=1, help="times as many samples")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    for case in args.cases:
        batch, _, rows, _ = CASES[case]
        with tempfile.TemporaryDirectory() as scratch:
            seconds = measure(Path(scratch), case, args.steps, args.cold, args.scale)
        arrays = " and ".join(f"{dtype} {[batch, *row]}" for row, dtype in rows.values())
        print(f"{arrays}: {1e6 * seconds:.0f} microseconds a step", flush=True)


if __name__ == "__main__":
    main()
