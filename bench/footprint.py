"""One process's peak resident memory beside PyTorch's, and the time from launch to the end of the
first step.

Both sides train for a few steps, so that the data weighs little. PyTorch's peak includes the
library itself, which is also given alone. The first step has ended when its record is in
metrics.jsonl; the files are in the page cache. Needs what workloads.py needs, and `weft` on PATH.
Exits 1 if weft needs more than 0.7 of PyTorch's memory, or a second for resnet18's first step.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from workloads import NAMES, Workload, time_pytorch, workload

PEAK = [sys.executable, str(Path(__file__).with_name("peak.py"))]
STEPS = 8


def peak_mebibytes(*command: str) -> float:
    done = subprocess.run([*PEAK, *command], capture_output=True, text=True, check=True)
    return int(done.stdout.split()[-1]) / 1024


def seconds_to_first_step(job: Workload, folder: Path) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = ["weft", "train", *job.arguments(folder), "--steps", "1", "--out", out]
        metrics, start = Path(out, "metrics.jsonl"), time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as run:
            while run.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.005)
            seconds = time.perf_counter() - start
        if run.returncode:
            raise RuntimeError(f"weft exited with {run.returncode}")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--pytorch", choices=NAMES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.pytorch:
        time_pytorch(replace(workload(arguments.pytorch), steps=STEPS))
        return 0
    bare = peak_mebibytes(sys.executable, "-c", "import torch")
    print(f"`import torch` alone takes {bare:.0f} MiB\n")
    print(
        "| workload | PyTorch, MiB | weft, MiB | share | first step ends, s |\n" + "|---" * 5 + "|"
    )
    met = True
    for name in arguments.workloads:
        job = replace(workload(name), steps=STEPS)
        theirs = peak_mebibytes(sys.executable, __file__, "--pytorch", name)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            job.write(folder)
            ours = peak_mebibytes("weft", "train", *job.arguments(folder), "--out", f"{folder}/run")
            first = statistics.median(seconds_to_first_step(job, folder) for _ in range(3))
        print(
            f"| {name} | {theirs:.0f} | {ours:.0f} | {ours / theirs:.2f} | {first:.2f} |",
            flush=True,
        )
        met &= ours <= 0.7 * theirs and (name != "resnet18" or first < 1)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
