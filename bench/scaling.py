"""Two ranks beside two independent one-core jobs, which exchange nothing.

The independent jobs run side by side, each on a core of its own, with half the batch and half the
data. The settings take turns, and each counts with its best round. Needs what workloads.py needs,
and `weft` and `mpirun` on PATH. Exits 1 if two ranks have less than 90% of the jobs' throughput.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from workloads import NAMES, TWO_RANKS, Workload, time_weft, workload


def independent_rate(job: Workload, folder: Path) -> float:
    """Samples a second, of both jobs together."""
    half = replace(job, batch=job.batch // 2)

    def rate_on(core: int) -> float:
        pinned = ["taskset", "--cpu-list", str(core)]
        return (
            half.batch / time_weft(half, folder, "--steps", str(job.steps), launcher=pinned).seconds
        )

    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(rate_on, sorted(os.sched_getaffinity(0))[:2]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=["cnn", "resnet18", "gpt"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| workload | two jobs, samples/s | two ranks, samples/s | share |\n|---|---|---|---|")
    met = True
    for name in arguments.workloads:
        job, apart, together = workload(name), 0.0, 0.0
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            job.write(folder)
            for _ in range(arguments.rounds):
                apart = max(apart, independent_rate(job, folder))
                together = max(
                    together, job.batch / time_weft(job, folder, launcher=TWO_RANKS).seconds
                )
        print(f"| {name} | {apart:.1f} | {together:.1f} | {together / apart:.0%} |", flush=True)
        met &= together >= 0.9 * apart
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
