"""weft beside PyTorch DDP (Gloo) on two hosts that a slow link joins.

The hosts are namespaces of this machine, from scripts/two-hosts.sh, so this needs root. Each has
one rank and half of the processors. Needs what workloads.py needs, and `weft` and `mpirun` on PATH.
Exits 1 unless weft is ahead on every workload, and has learned the same.
"""

import argparse
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from workloads import NAMES, PRESETS, Timing, time_pytorch, time_weft, workload

PROCESSORS = sorted(os.sched_getaffinity(0))
THREADS = max(len(PROCESSORS) // 2, 1)
LOSS_TOLERANCE = 0.02  # DDP takes the mean of the ranks' means, though their label counts differ


def launcher() -> list[str]:
    """Starts both programs alike."""
    halves = [",".join(map(str, half)) for half in (PROCESSORS[:THREADS], PROCESSORS[-THREADS:])]
    choose = f'[ "$OMPI_COMM_WORLD_RANK" = 0 ] && half={halves[0]} || half={halves[1]}'
    pin = f'{choose}; exec taskset --cpu-list "$half" "$@"'
    return ["mpirun", "--host", "first,second", "--bind-to", "none", "sh", "-c", pin, "pin"]


def be_a_ddp_rank(name: str, preset: str, meeting_place: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "wire"
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    torch.set_num_threads(len(PROCESSORS))  # it has been pinned to its half
    torch.distributed.init_process_group("gloo", meeting_place.as_uri(), world_size=2, rank=rank)
    timing = time_pytorch(workload(name, preset))
    losses = torch.tensor(timing.losses) / 2
    torch.distributed.all_reduce(losses)
    torch.distributed.destroy_process_group()
    if rank == 0:
        print(json.dumps([timing.seconds, losses.tolist()]))


def time_ddp(name: str, preset: str, meeting_place: Path) -> Timing:
    script = [sys.executable, __file__, name, "--preset", preset, "--meet", str(meeting_place)]
    done = subprocess.run([*launcher(), *script], check=True, stdout=subprocess.PIPE, text=True)
    return Timing(*json.loads(done.stdout.splitlines()[-1]))


def compare(name: str, arguments: argparse.Namespace) -> bool:
    """They take turns, and each one's median run counts."""
    job, flags = workload(name, arguments.preset), shlex.split(arguments.flags)
    turns = []
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        job.write(Path(scratch))
        for turn in range(arguments.repeats):
            weft = time_weft(
                job, Path(scratch), "--threads", str(THREADS), *flags, launcher=launcher()
            )
            turns.append((weft, time_ddp(name, arguments.preset, Path(scratch, f"meet{turn}"))))
    ours, theirs = (
        sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]
        for runs in zip(*turns, strict=True)
    )
    print(
        f"| {name} | {1e3 * ours.seconds:.1f} | {1e3 * theirs.seconds:.1f}",
        f"| {theirs.seconds / ours.seconds:.2f} | {ours.summary['hidden_exchange']:.0%}",
        f"| {ours.late_loss:.4f} | {theirs.late_loss:.4f} |",
        flush=True,
    )
    alike = abs(ours.late_loss / theirs.late_loss - 1) < LOSS_TOLERANCE
    return bool(alike and ours.seconds < theirs.seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["gpt", "dlrm"], help=", ".join(NAMES))
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--rate", default="1gbit", help="of the link, each way, as tc writes it")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--flags", default="", help="more for `weft train`")
    parser.add_argument("--meet", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.meet:
        be_a_ddp_rank(arguments.names[0], arguments.preset, arguments.meet)
        return 0
    if socket.gethostname() != "first" or "RATE" not in os.environ:
        two_hosts = Path(__file__).resolve().parents[1] / "scripts/two-hosts.sh"
        command = [str(two_hosts), sys.executable, *sys.argv]
        return subprocess.run(command, env=os.environ | {"RATE": arguments.rate}).returncode
    print(f"Two hosts of {THREADS} processor(s), over {arguments.rate}; milliseconds a step.\n")
    print("| workload | weft | DDP | DDP / weft | exchange hidden | weft's loss | DDP's loss |")
    print("|---|---|---|---|---|---|---|", flush=True)
    ahead = [compare(name, arguments) for name in arguments.names]
    return int(not all(ahead))


if __name__ == "__main__":
    sys.exit(main())
