"""Times a training step through weft.Model against the command's, on one rank and on two.

The two take turns, and the median of the rounds counts. Python is given PyTorch tensors, as a
DataLoader would yield them. Needs what workloads.py needs, and build/env.sh. Exits 1 unless
Python's step costs at most 5% more, and its losses are the command's.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

import weft
from workloads import PRESETS, TWO_RANKS, Timing, Workload, time_weft, workload

MOST_RATIO = 1.05


def train_as_rank(job: Workload, folder: Path) -> None:
    """Rank 0 prints its timing."""
    data = {name: torch.from_numpy(array) for name, array in np.load(folder / "data.npz").items()}
    own = [
        {
            name: array[first : first + job.batch].tensor_split(weft.size())[weft.rank()]
            for name, array in data.items()
        }
        for first in range(0, job.batch * job.steps, job.batch)
    ]
    ends, losses = [], []
    with weft.Model(
        folder / "model.onnx", own[0], loss=job.loss, optimizer="adam", lr=job.rate, device="cpu"
    ) as model:
        for batch in own:
            losses.append(model.step(batch))
            ends.append(time.perf_counter())
    if weft.rank() == 0:
        print(json.dumps(asdict(Timing.of(ends, losses))))


def time_python(preset: str, folder: Path, launcher: tuple[str, ...]) -> Timing:
    line = [*launcher, sys.executable, __file__, "--preset", preset, "--rank-in", str(folder)]
    return Timing(**json.loads(subprocess.check_output(line)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--rank-in", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    job, met = workload("mlp", options.preset), True
    if options.rank_in:
        train_as_rank(job, options.rank_in)
        return 0

    print("Milliseconds a step: the median, and the least to the most.\n")
    print("| ranks | the command | Python | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        job.write(folder)
        for ranks, launcher in ((1, ()), (2, TWO_RANKS)):
            command, python = [], []
            for _ in range(options.rounds):
                command.append(time_weft(job, folder, "--device", "cpu", launcher=launcher))
                python.append(time_python(options.preset, folder, launcher))
            times = [[1000 * each.seconds for each in side] for side in (command, python)]
            ratio = statistics.median(times[1]) / statistics.median(times[0])
            cells = [f"{statistics.median(t):.3f} ({min(t):.3f} to {max(t):.3f})" for t in times]
            print(f"| {ranks} | {' | '.join(cells)} | {ratio:.3f} |", flush=True)
            met &= ratio <= MOST_RATIO
            met &= math.isclose(python[0].late_loss, command[0].late_loss, rel_tol=0.05)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
