"""Starting jobs on the two hosts, and watching them."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

from command import SECONDS

MPIRUN = "mpirun --bind-to none"
TRAIN = "model.onnx --data data.npz --loss cross-entropy --threads 1"


def start(command):
    """The limit only keeps a broken job from hanging the tests; its status, 137, passes none."""
    return subprocess.Popen(
        ["timeout", "--signal=KILL", str(SECONDS), *command.split()],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(job, status=0):
    stdout, stderr = job.communicate(timeout=SECONDS)
    assert job.returncode == status, stdout + stderr
    return subprocess.CompletedProcess(job.args, status, stdout, stderr)


def call(command, status=0):
    return finish(start(command), status)


def until(condition):
    deadline = time.monotonic() + SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def has_begun(folder):
    metrics = Path(folder, "metrics.jsonl")
    return metrics.exists() and metrics.stat().st_size > 0


def ranks():
    """The process of each rank that is running. Only those of these tests can be seen."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "comm").read_text() == "weft\n":
                for entry in (process / "environ").read_bytes().split(b"\0"):
                    if entry.startswith(b"PMIX_RANK="):
                        found[int(entry.partition(b"=")[2])] = int(process.name)
    return found
