"""Does a recommender's step follow the rows that it touches, and not the height of its tables?

Trains a DLRM (8 tables of width 32, Adagrad, batch 2048, Zipf ids) on two ranks, with tables of
one height and of ten times that, and then with other numbers of distinct ids. Needs NumPy, onnx,
and `weft` and `mpirun` on PATH; the tall model takes about 9 GiB of memory and 4 GiB of disk.
Exits 1 if the tall step takes over 1.5 times as long, or the traffic strays from the distinct ids.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

TABLES, WIDTH, FEATURES, BATCH = 8, 32, 13, 2048
LAYERS = {"bottom": [FEATURES, 128, WIDTH], "top": [WIDTH + (TABLES + 1) ** 2, 256, 64, 1]}


class Dlrm:
    """Writes the model as ONNX, with its tables as external data."""

    def __init__(self, folder: Path, height: int) -> None:
        self.folder, self.height = folder, height
        self.random = np.random.default_rng(0)
        self.graph = helper.make_graph([], "dlrm", [], [])

    def node(self, kind: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"v{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(kind, inputs, [name], None, None, **attributes))
        return name

    def array(self, values: np.ndarray) -> str:
        name = f"w{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def table(self, name: str) -> str:
        rows = self.random.random((self.height, WIDTH), np.float32)
        ((rows - 0.5) / 3).tofile(self.folder / name)
        tensor = self.graph.initializer.add(name=name, data_type=TensorProto.FLOAT, dims=rows.shape)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
        return name

    def perceptron(self, x: str, sizes: list[int]) -> str:
        for before, after in pairwise(sizes):
            weight = self.random.standard_normal((after, before), np.float32) / before**0.5
            bias = np.zeros(after, np.float32)
            x = self.node("Gemm", x, self.array(weight), self.array(bias), transB=1)
            x = self.node("Relu", x) if after > 1 else x
        return x

    def write(self) -> None:
        x = self.perceptron("dense", LAYERS["bottom"])
        rows = [self.node("Unsqueeze", x, self.array(np.array([1])))]
        for i in range(TABLES):
            ids = self.node("Gather", "ids", self.array(np.array([i])), axis=1)
            rows.append(self.node("Gather", self.table(f"table{i}"), ids))
        features = self.node("Concat", *rows, axis=1)
        pairs = self.node("MatMul", features, self.node("Transpose", features, perm=[0, 2, 1]))
        joined = self.node("Concat", x, self.node("Flatten", pairs), axis=1)
        output = self.perceptron(joined, LAYERS["top"])
        port = helper.make_tensor_value_info
        self.graph.input.append(port("dense", TensorProto.FLOAT, ["batch", FEATURES]))
        self.graph.input.append(port("ids", TensorProto.INT64, ["batch", TABLES]))
        self.graph.output.append(port(output, TensorProto.FLOAT, ["batch", 1]))
        model = helper.make_model(self.graph, opset_imports=[helper.make_opsetid("", 17)])
        save(model, str(self.folder / "model.onnx"))


@dataclass
class Result:
    milliseconds: float  # the median step of the run's second half
    distinct: float  # rows a step, over all tables
    row_bytes: float  # exchanged for each of them, beside the dense layers' gradients


def train(folder: Path, height: int, exponent: float, steps: int) -> Result:
    random, samples = np.random.default_rng(1), steps * BATCH
    ids = random.zipf(exponent, (samples, TABLES)) % height
    dense = random.standard_normal((samples, FEATURES), np.float32)
    np.savez(folder / "data.npz", dense=dense, ids=ids, label=random.random(samples) < 0.25)
    command = "mpirun --allow-run-as-root --oversubscribe -np 2 weft train model.onnx"
    flags = f"--data data.npz --loss bce --optimizer adagrad --batch {BATCH} --no-shuffle"
    arguments = f"{command} {flags} --out run --overwrite".split()
    subprocess.run(arguments, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    records = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    records = [record for record in records if "loss" in record]
    seconds = np.diff([record["seconds"] for record in records[steps // 2 :]])
    batches = ids.reshape(steps, BATCH, TABLES).swapaxes(1, 2).reshape(-1, BATCH)
    distinct = sum(len(np.unique(batch)) for batch in batches) / steps
    weights = sum((a + 1) * b for s in LAYERS.values() for a, b in pairwise(s))
    exchanged = statistics.mean(record["exchanged_bytes"] for record in records)
    return Result(1e3 * float(np.median(seconds)), distinct, (exchanged - 4 * weights) / distinct)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=int, default=200_000)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    results = {}
    for height, exponents in {args.height: [1.05, 1.3, 2], 10 * args.height: [1.05]}.items():
        with tempfile.TemporaryDirectory() as scratch:
            Dlrm(Path(scratch), height).write()
            for exponent in exponents:
                result = results[height, exponent] = train(
                    Path(scratch), height, exponent, args.steps
                )
                print(
                    f"{height} rows, Zipf {exponent}: {result.milliseconds:.2f} ms a step,",
                    f"{result.distinct:.0f} distinct rows, {result.row_bytes:.0f} bytes each",
                    flush=True,
                )
    ratio = results[10 * args.height, 1.05].milliseconds / results[args.height, 1.05].milliseconds
    print(f"ten times the rows take {ratio:.2f} times as long")
    # A row, and its id from each of the two ranks at most, with a little for the counts.
    follows = all(4 * WIDTH <= result.row_bytes <= 4 * WIDTH + 17 for result in results.values())
    return int(ratio > 1.5 or not follows)


if __name__ == "__main__":
    sys.exit(main())
