"""Does ten times the graph cost about ten times as much to start?

Grows a model of tiny tensors in one way at a time, and gives it to each command. The figures are
CPU time in user mode, so other work on the machine disturbs them little. Needs NumPy, onnx, and
`weft` on PATH. Exits 1 if ten times the size takes over twenty times as long.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper, save

WIDTH, SAMPLES = 4, 8
SHORTEST = 0.05  # seconds; a shorter time is mostly the loading of libraries


class Model:
    """A graph from "x" of [batch, ...] to outputs, with its data."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        self.inputs: dict[str, np.ndarray] = {"x": np.ones((SAMPLES, WIDTH), np.float32)}
        self.flags = ""

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def given(self, array: np.ndarray) -> str:
        name = f"layer{len(self.weights)}.weight"
        self.weights.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape: int) -> str:
        return self.given(np.random.default_rng(0).normal(0, 0.1, shape).astype(np.float32))

    def layer(self, x: str, weight: str = "") -> str:
        return self.add("Tanh", self.add("MatMul", x, weight or self.weight(WIDTH, WIDTH)))

    def write(self, outputs: Sequence[str], folder: Path) -> None:
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), ["batch", *array.shape[1:]]
            )
            for name, array in self.inputs.items()
        ]
        ends = [
            helper.make_tensor_value_info(y, TensorProto.FLOAT, ["batch", WIDTH]) for y in outputs
        ]
        graph = helper.make_graph(self.nodes, "grown", inputs, ends, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
        save(model, str(folder / "model.onnx"))
        arrays: dict[str, Any] = self.inputs
        np.savez(folder / "inputs.npz", **arrays)
        np.save(folder / "label.npy", np.zeros((len(self.inputs["x"]), WIDTH), np.float32))


def layers(m: Model, size: int) -> list[str]:
    h = "x"
    for _ in range(size):
        h = m.layer(h)
    return [h]


def uses(m: Model, size: int) -> list[str]:
    h, matrix, vector = "x", m.weight(WIDTH, WIDTH), m.weight(WIDTH)
    for _ in range(size):
        h = m.add("Mul", m.layer(h, matrix), vector)
    return [h]


def micro_batches(m: Model, size: int) -> list[str]:
    m.inputs["x"] = np.ones((2 * size, WIDTH), np.float32)
    m.flags = f"--micro-batches {size}"
    return layers(m, 10)


def lstm_steps(m: Model, size: int) -> list[str]:
    m.inputs["x"] = np.ones((SAMPLES, size, WIDTH), np.float32)
    gates = [m.weight(1, 4 * WIDTH, WIDTH) for _ in range(2)]
    x = m.add("Transpose", m.layer("x"), perm=[1, 0, 2])
    states = m.add("LSTM", x, *gates, hidden_size=WIDTH)
    return [m.add("ReduceMean", states, m.given(np.array([0, 1])), keepdims=0)]


def scan_steps(m: Model, size: int) -> list[str]:
    m.inputs["x"] = np.ones((SAMPLES, size, WIDTH), np.float32)
    port = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "hiab"]
    nodes = [helper.make_node("Add", "hi", "a"), helper.make_node("Tanh", "a", "b")]
    body = helper.make_graph(nodes, "step", port[:2], port[2:])
    x, axis = m.layer("x"), m.given(np.array([1]))
    first = m.add("ReduceMean", x, axis, keepdims=0)
    m.add("Scan", first, x, body=body, num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1])
    m.nodes[-1].output.append("states")
    return [m.add("ReduceMean", "states", axis, keepdims=0)]


def indexed_steps(m: Model, size: int) -> list[str]:
    """A recurrence written as Python loops over x[:, t], forward and back."""
    m.inputs["x"] = np.ones((SAMPLES, size, WIDTH), np.float32)
    x = m.layer("x")
    steps = [m.add("Gather", x, m.given(np.array(t)), axis=1) for t in range(1, size)]
    steps += [m.add("Gather", x, m.given(np.array(-t)), axis=1) for t in range(1, size)]
    h = steps[0]
    for step in steps[1:]:
        h = m.add("Tanh", m.add("Add", h, step))
    return [h]


def outputs(m: Model, size: int) -> list[str]:
    ends = [m.layer("x") for _ in range(size)]
    m.flags = f"--output {ends[0]}"
    return ends


def branches(operator: str) -> Callable[[Model, int], list[str]]:
    def grow(m: Model, size: int) -> list[str]:
        stem = m.layer("x")
        parts = [m.layer(stem) for _ in range(size)]
        if operator != "Concat":
            return [m.add(operator, *parts)]
        return [m.layer(m.add("Concat", *parts, axis=1), m.weight(size * WIDTH, WIDTH))]

    return grow


def pieces(m: Model, size: int) -> list[str]:
    m.add("Split", m.layer("x", m.weight(WIDTH, size * WIDTH)), axis=1, num_outputs=size)
    m.nodes[-1].output.extend(f"piece{i}" for i in range(1, size))
    return [m.add("Sum", *(m.add("Tanh", piece) for piece in list(m.nodes[-1].output)))]


def tables(m: Model, size: int) -> list[str]:
    m.inputs |= {f"ids{i}": np.arange(SAMPLES) for i in range(size)}
    rows = [m.add("Gather", m.weight(32, WIDTH), f"ids{i}") for i in range(size)]
    return [m.add("Sum", "x", *rows)]


def lookups(m: Model, size: int) -> list[str]:
    m.inputs["ids"], table = np.arange(SAMPLES), m.weight(32, WIDTH)
    return [m.add("Sum", "x", *(m.add("Gather", table, "ids") for _ in range(size)))]


# How each model grows, and its smaller size.
MODELS: dict[str, tuple[Callable[[Model, int], list[str]], int]] = {
    "layers": (layers, 1000),
    "uses": (uses, 1000),
    "micro-batches": (micro_batches, 400),
    "lstm-steps": (lstm_steps, 400),
    "scan-steps": (scan_steps, 1000),
    "indexed-steps": (indexed_steps, 500),
    "outputs": (outputs, 1000),
    "sum": (branches("Sum"), 1000),
    "max": (branches("Max"), 1000),
    "concat": (branches("Concat"), 1000),
    "pieces": (pieces, 500),
    "tables": (tables, 1000),
    "lookups": (lookups, 1000),
}
JOB = "model.onnx --data inputs.npz --data label=label.npy --loss mse --batch {batch} {flags}"
TRAIN = f"train {JOB} --threads 1 --clip-norm 1 --checkpoint-every 1 --out run --resume"
COMMANDS = {
    "inspect": "inspect model.onnx",
    "run": "run model.onnx --data inputs.npz --batch {batch} --threads 1 --out y.npz",
    "train": f"{TRAIN} --steps 1",
    "resume": f"{TRAIN} --steps 2",
    "plan": f"plan {JOB} --parallel data=2,pipeline=2,tensor=2 --shard all --dot plan.dot",
    "search": f"plan {JOB} --ranks 2 --threads 1",
}


def seconds(command: str, folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    done = subprocess.run(["weft", *command.split()], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"weft {command}: {done.stderr}")
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def measure(name: str, size: int, commands: Sequence[str]) -> list[float]:
    model = Model()
    with tempfile.TemporaryDirectory() as folder:
        model.write(MODELS[name][0](model, size), Path(folder))
        settings = {"batch": len(model.inputs["x"]), "flags": model.flags}
        return [seconds(COMMANDS[each].format(**settings), Path(folder)) for each in commands]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    args, grew = parser.parse_args(), False
    print("| model | size |", " | ".join(args.commands), "|")
    for name in args.models:
        size = MODELS[name][1]
        times = list(
            zip(*(measure(name, n, args.commands) for n in (size, 10 * size)), strict=True)
        )
        cells = " | ".join(f"{small:.2f}, {large:.2f}" for small, large in times)
        print(f"| {name} | {size:,} | {cells} |", flush=True)
        grew |= any(large > 20 * max(small, SHORTEST) for small, large in times)
    return int(grew)


if __name__ == "__main__":
    sys.exit(main())
