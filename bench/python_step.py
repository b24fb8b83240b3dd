"""Times a training step through weft.Model against the command's, on one rank and on two.

They take turns, and the median of the rounds counts. Python is given PyTorch tensors, as a
DataLoader yields them. Needs what workloads.py needs, and build/env.sh. Exits 1 unless Python's
step costs at most 5% more than the command's, and its losses are the command's.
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
from functools import partial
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
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--rank-in", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    job, met = workload("mlp", options.preset), True
    if options.rank_in:
        train_as_rank(job, options.rank_in)
        return 0

    print("Milliseconds a step: the median, and the least to the most.\n")
    print("| ranks | Python | the command | ratio |")
    print("|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        job.write(folder)
        for ranks, launcher in ((1, ()), (2, TWO_RANKS)):
            command = partial(time_weft, job, folder, "--device", "cpu", launcher=launcher)
            rounds = [
                (time_python(options.preset, folder, launcher), command())
                for _ in range(options.rounds)
            ]
            times = [[1000 * each.seconds for each in side] for side in zip(*rounds, strict=True)]
            python, own = map(statistics.median, times)
            cells = [f"{statistics.median(t):.2f} ({min(t):.2f} to {max(t):.2f})" for t in times]
            print(f"| {ranks} | {' | '.join(cells)} | {python / own:.3f} |")
            met &= python <= MOST_RATIO * own
            met &= math.isclose(rounds[0][0].late_loss, rounds[0][1].late_loss, rel_tol=0.05)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
