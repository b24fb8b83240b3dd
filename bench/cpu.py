"""Times the five workloads on this host's cores: weft and PyTorch, each as one process and as two
ranks (DDP over Gloo).

It prints a table for docs/performance.md. The ratio is PyTorch's best setting over two ranks of
weft. The ceiling is the best rate seen for a large product through oneDNN, and a share of it counts
the operations of arithmetic.py. Needs what workloads.py needs, and `weft` and `mpirun` on PATH.
Exits 1 unless weft is faster everywhere, and its late losses are PyTorch's.
"""

import argparse
import math
import os
import sys
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

from arithmetic import operations
from chart import Row, draw
from workloads import NAMES, TWO_RANKS, Timing, Workload, time_pytorch, time_weft, workload


def best(timings: list[Timing]) -> Timing:
    return min(timings, key=lambda timing: timing.seconds)


def pytorch_rank(
    name: str, rank: int, ranks: int, meeting: Path, compiled: bool, options: argparse.Namespace
) -> Timing:
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group("gloo", meeting.as_uri(), rank=rank, world_size=ranks)
    job, mode = workload(name), "default" if compiled else None
    return best(
        [time_pytorch(job, compile_mode=mode, bf16=options.bf16) for _ in range(options.rounds)]
    )


def pytorch(name: str, ranks: int, compiled: bool, options: argparse.Namespace) -> Timing:
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(ranks, get_context("spawn")) as pool,
    ):
        meeting = Path(folder, "meeting")
        started = [
            pool.submit(pytorch_rank, name, rank, ranks, meeting, compiled, options)
            for rank in range(ranks)
        ]
        return started[0].result()


def weft(job: Workload, options: argparse.Namespace) -> list[Timing]:
    flags = ["--device", "cpu", "--precision", "bf16" if options.bf16 else "f32"]
    with tempfile.TemporaryDirectory() as scratch:
        job.write(Path(scratch))
        return [
            best(
                [
                    time_weft(job, Path(scratch), *flags, launcher=launcher)
                    for _ in range(options.rounds)
                ]
            )
            for launcher in ((), TWO_RANKS)
        ]


def matrix_rate(bf16: bool) -> float:
    """Operations a second. oneDNN is tuned for every vendor's cores, and PyTorch's MKL is not."""
    side = 2048
    x = torch.randn(side, side).to(torch.bfloat16 if bf16 else torch.float32).to_mkldnn()
    return (
        2
        * side**3
        / min(timeit.repeat(lambda: torch.nn.functional.linear(x, x), number=1, repeat=30))
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--compile", action="store_true", help="try torch.compile too (minutes)")
    parser.add_argument("--bf16", action="store_true", help="mixed precision on both sides")
    parser.add_argument("--rounds", type=int, default=2, help="of which the best counts")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw")
    options = parser.parse_args()
    modes = (False, True)[: 1 + options.compile]
    measured, rate, met = {}, 0.0, True
    for name in options.workloads:
        theirs = [pytorch(name, ranks, compiled, options) for compiled in modes for ranks in (1, 2)]
        ours = weft(workload(name), options)
        measured[name], rate = (theirs, ours), max(rate, matrix_rate(options.bf16))
        met &= math.isclose(ours[1].late_loss, theirs[0].late_loss, rel_tol=0.05)
        print(f"measured {name}", file=sys.stderr, flush=True)

    heads = ["workload", "batch", *["PyTorch", "DDP", "compiled", "compiled DDP"][: 2 * len(modes)]]
    heads += ["weft, one process", "weft, two ranks", "ratio", "of ceiling: PyTorch", "weft"]
    print(f"Milliseconds a step; the ceiling is {rate / 1e9:.0f} GFLOP/s.\n")
    print("| " + " | ".join(heads) + " |\n" + "|---" * len(heads) + "|")
    rows = []
    for name, (theirs, ours) in measured.items():
        job = workload(name)
        row = Row(name, operations(job, options.bf16) / rate, best(theirs).seconds, ours[1].seconds)
        cells = [str(job.batch), *(f"{1000 * timing.seconds:.1f}" for timing in theirs + ours)]
        cells += [
            f"{row.pytorch / row.weft:.1f}",
            f"{row.floor / row.pytorch:.0%}",
            f"{row.floor / row.weft:.0%}",
        ]
        print(f"| {name} | " + " | ".join(cells) + " |")
        rows.append(row)
    if options.chart:
        precision = "bf16" if options.bf16 else "float32"
        options.chart.write_text(
            draw(f"A training step in {precision}, as a share of the matrix ceiling", rows)
        )
    return int(not met or any(row.weft >= row.pytorch for row in rows))


if __name__ == "__main__":
    sys.exit(main())
