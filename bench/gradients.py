"""How far the gradients under bfloat16 are from float32's, in weft and under PyTorch's autocast.

For each workload it takes the gradient of the first batch, and prints the relative error of all
parameters together, and of the worst one. Both are measured from PyTorch's float32 gradient.
Needs what workloads.py needs. Exits 1 if weft's error is more than a tenth above PyTorch's.
"""

import argparse
import dataclasses
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch

from workloads import NAMES, PRESETS, Workload, workload

RATE = 2.0**20  # so large that a step of SGD keeps the gradient's digits beside the weight's

Gradients = dict[str, np.ndarray]


def in_pytorch(job: Workload, bf16: bool) -> Gradients:
    model = job.model()
    *inputs, label = map(torch.from_numpy, job.data().values())
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        loss = job.loss_of(model(*inputs), label)
    loss.backward()
    return {name: p.grad.to_dense().numpy() for name, p in model.named_parameters()}


def weights_of(path: Path) -> dict[str, np.ndarray]:
    return {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def in_weft(job: Workload, flags: list[str]) -> Gradients:
    """By the parameters' names in PyTorch. The exporter renames and transposes some."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        job.write(folder)
        command = [os.environ.get("WEFT", "weft"), "train", *job.arguments(folder), *flags]
        subprocess.run([*command, "--out", folder / "run"], check=True, capture_output=True)
        before, after = weights_of(folder / "model.onnx"), weights_of(folder / "run/model.onnx")
    gradients = {}
    for name, parameter in job.model().state_dict().items():
        for key, start in before.items():
            for turn in (np.transpose, np.asarray):
                if np.array_equal(turn(start), parameter.numpy()):
                    gradients[name] = turn(start - after[key]) / RATE
    return gradients


def errors(found: Gradients, exact: Gradients) -> tuple[float, float]:
    """Of all parameters together, and of the worst."""
    pairs = [(np.linalg.norm(found[name] - g), np.linalg.norm(g)) for name, g in exact.items()]
    error, size = np.array(pairs, np.float64).T
    return float(np.linalg.norm(error) / np.linalg.norm(size)), float(max(error / size))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    arguments = parser.parse_args()
    failed = False
    print("| workload | weft | PyTorch | weft's worst | PyTorch's worst |\n|---|---|---|---|---|")
    for name in arguments.workloads:
        job = workload(name, arguments.preset)
        job = dataclasses.replace(job, steps=1, optimizer="sgd", rate=RATE)
        exact = in_pytorch(job, bf16=False)
        ours = errors(in_weft(job, ["--device", "cpu", "--precision", "bf16"]), exact)
        theirs = errors(in_pytorch(job, bf16=True), exact)
        print(f"| {name} | {ours[0]:.2%} | {theirs[0]:.2%} | {ours[1]:.2%} | {theirs[1]:.2%} |")
        failed = failed or ours[0] > 1.1 * theirs[0]
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
