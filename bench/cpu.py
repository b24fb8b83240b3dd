"""Times the five workloads on this host's cores: weft and PyTorch eager, each as one process and
as two ranks (DDP over Gloo).

Needs what workloads.py needs, and `weft` and `mpirun` on PATH. Exits 1 unless two ranks of weft
beat PyTorch's better setting everywhere, and their late losses are PyTorch's.
"""

import argparse
import math
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

from workloads import NAMES, Timing, time_pytorch, time_weft, workload

ONE_MACHINE = str(Path(__file__).parents[1] / "scripts/one-machine.sh")


def pytorch_rank(name: str, rank: int, ranks: int, meeting: Path) -> Timing:
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group("gloo", meeting.as_uri(), rank=rank, world_size=ranks)
    return time_pytorch(workload(name))


def pytorch(name: str, ranks: int, meeting: Path) -> Timing:
    with ProcessPoolExecutor(ranks, get_context("spawn")) as pool:
        started = [pool.submit(pytorch_rank, name, rank, ranks, meeting) for rank in range(ranks)]
        return started[0].result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=NAMES)
    met = True
    print(
        "| workload | PyTorch | DDP | weft | weft, two ranks | ratio |\n|---|---|---|---|---|---|"
    )
    for name in parser.parse_args().workloads:
        job = workload(name)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            job.write(folder)
            theirs = [pytorch(name, ranks, folder / "meeting") for ranks in (1, 2)]
            launchers: list[list[str]] = [
                [],
                [ONE_MACHINE, "mpirun", "-np", "2", "--bind-to", "none"],
            ]
            ours = [time_weft(job, folder, launcher=launcher) for launcher in launchers]
        ratio = min(timing.seconds for timing in theirs) / ours[1].seconds
        times = " | ".join(f"{1000 * timing.seconds:.1f}" for timing in theirs + ours)
        print(f"| {name} | {times} | {ratio:.1f} |", flush=True)
        met &= ratio > 1 and math.isclose(ours[1].late_loss, theirs[0].late_loss, rel_tol=0.05)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
