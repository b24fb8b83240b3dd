"""Running `weft train` or `weft run` on ranks that this process starts.

The ranks are in a session of their own, out of reach of the terminal's Ctrl-C, after which mpirun
would kill them too soon for a checkpoint. Rank 0 instead stops the job when a byte comes on its
stdin, or when that closes because this process has died.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from weft import _command_module, _paths
from weft._command_module import Outcome
from weft._job import default_job

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)

# A rank imports weft from where this process does. The request is a file, since mpirun would take
# an argument ":" for the start of another program.
_RANK_PROGRAM = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]  # not the user's json.py
import json
with open(sys.argv[1]) as file:
    request = json.load(file)
sys.path[:] = request["path"]
from weft._children import serve
serve(request["arguments"], request["outcome"])
"""


def call(arguments: Sequence[str], ranks: int) -> Outcome:
    """Does what `mpirun -np RANKS weft ARGUMENTS` does, on this host."""
    with tempfile.TemporaryDirectory(prefix="weft-") as folder:
        request, outcome = Path(folder, "request.json"), Path(folder, "outcome.json")
        search = [os.fspath(entry) for entry in sys.path]
        request.write_text(
            json.dumps({"path": search, "arguments": arguments, "outcome": str(outcome)})
        )
        line = [*_launcher(ranks), sys.executable, "-c", _RANK_PROGRAM, str(request)]
        status, signals = _supervise(line, _environment(ranks), trains=arguments[0] == "train")
        if outcome.exists():
            return Outcome(*json.loads(outcome.read_text()))._replace(signals=signals)
    ending = f"signal {-status}" if status < 0 else f"status {status}"
    return Outcome(1, f"the ranks ended with {ending}; any message is on stderr", signals, [])


def _launcher(ranks: int) -> list[str]:
    if ranks == 1:
        return []
    # Containers run as root. Allowing that gives the ranks no rights that this process lacks.
    place = ["--bind-to", "none", "--host", f"localhost:{ranks}", "-np", str(ranks)]
    return [str(_paths.mpirun()), "--allow-run-as-root", *place]


def _environment(ranks: int) -> dict[str, str]:
    """Seeing Slurm, mpirun would start no more ranks than the Slurm job has tasks."""
    hidden = ("PMI_", "PMIX_", "SLURM_") if ranks > 1 else ("PMI_", "PMIX_")
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(hidden) or name.startswith("PMIX_MCA_")
    }


def _supervise(line: list[str], environment: dict[str, str], trains: bool) -> tuple[int, list[int]]:
    """Returns the exit status, and the signals that came meanwhile."""
    signals: list[int] = []
    sys.stdout.flush()
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, bufsize=0, env=environment, start_new_session=True
    ) as child:

        def stop(number: int, _: object) -> None:
            if not trains or (number == signal.SIGINT and number in signals):
                child.send_signal(signal.SIGHUP)  # which ends a rank, or mpirun with all of them
            elif child.stdin:
                with contextlib.suppress(BrokenPipeError):
                    child.stdin.write(b"\n")
            signals.append(number)

        with _handling(_STOP_SIGNALS if trains else _STOP_SIGNALS[:2], stop):
            return child.wait(), signals


@contextlib.contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Only the main thread can have handlers."""
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, signal.SIG_DFL if previous is None else previous)


# ---- In a rank ----


def _stop_when_asked() -> None:
    """It signals again and again, since training may not have installed its handler yet."""
    os.read(0, 1)
    while True:
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.1)


def serve(arguments: list[str], outcome_path: str) -> None:
    if arguments[0] == "train":  # a run has nothing to save, so the signal may end it
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup would have it ignored
    is_first = default_job().rank == 0
    if is_first:
        threading.Thread(target=_stop_when_asked, daemon=True).start()
    outcome = _command_module.call(arguments)
    if is_first:
        with contextlib.suppress(FileNotFoundError):  # nobody is left to read it
            Path(outcome_path).write_text(json.dumps(outcome))
