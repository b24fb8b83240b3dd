"""Running `weft` while things go wrong: in the middle of a job, or in the system (faults.c)."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import command
from command import BUILD, command_line


def with_prelude(arguments, ranks, prelude):
    """Each rank runs a shell command before it becomes weft."""
    line = command_line(arguments, ranks)
    at = line.index(command.PROGRAM)
    return [*line[:at], "sh", "-c", f'{prelude}; exec "$@"', "sh", *line[at:]]


def run_ranks(arguments, ranks, prelude):
    line = with_prelude(arguments, ranks, prelude)
    return subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def fault(kind, path="", errno=0, count=0):
    """A prelude that preloads faults.c."""
    return (
        f"export LD_PRELOAD='{BUILD}/tests/libfaults.so' FAULT={kind} FAULT_PATH={path} "
        f"FAULT_ERRNO={errno} FAULT_COUNT={count} "
        'ASAN_OPTIONS="$ASAN_OPTIONS:verify_asan_link_order=0"'
    )


def wait_until(job, condition):
    """`timeout` ends the job, if the condition never holds."""
    while not condition():
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.001)


def wait_for(job, path):
    wait_until(job, lambda: path.exists() and path.stat().st_size)


@contextlib.contextmanager
def started(arguments, once, ranks=None, prelude=":"):
    """Gives the job and its ranks' process ids, once it has written to that path."""
    line = with_prelude(
        arguments, ranks, f'{prelude}; echo $$ > "pid-${{OMPI_COMM_WORLD_RANK:-0}}"'
    )
    with subprocess.Popen(line, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as job:
        try:
            wait_for(job, Path(once))
            yield job, [int(Path(f"pid-{rank}").read_text()) for rank in range(ranks or 1)]
        finally:
            job.terminate()


@contextlib.contextmanager
def paused(pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
        while Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "T":
            time.sleep(0.001)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
