"""Calling the built `weft` as a user does, alone or under mpirun, and reading what it leaves."""

import itertools
import json
import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("WEFT_BUILD", ROOT / "build")).resolve()
PROGRAM = BUILD / "bin/weft"
LIBRARY = BUILD / "lib/libweft.so"
RANK_WRAPPER = []  # what mpirun starts each rank under
# What a run on the GPU without a launcher is started under, such as compute-sanitizer.
CHECKER = os.environ.get("TEST_CHECKER", "").split()
SECONDS = 600 if CHECKER else 60
# Telling Open MPI's leaks from weft's doubles the cost of each rank. The tests in C do it.
# Keeping each allocation's stack would add a third.
NO_LEAK_CHECK = "ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0"


def command_line(arguments, ranks):
    """`timeout` asks mpirun to end its ranks; killing it from here would leave them behind."""
    limit = ["timeout", "--kill-after=5", str(SECONDS)]
    mpirun = [ROOT / "scripts/one-machine.sh", BUILD / "bin/mpirun", "-np", str(ranks)]
    if ranks and ranks > 1:
        mpirun = ["env", NO_LEAK_CHECK, *mpirun]
    checker = CHECKER if "--device cuda" in arguments else []
    starter = [*mpirun, *RANK_WRAPPER] if ranks else checker
    return [*limit, *starter, PROGRAM, *shlex.split(arguments)]


def require_device(arguments):
    """Left to choose, weft would pass a test of CUDA on the CPU, or run its reference on a GPU."""
    is_of_cuda = re.match(r"[^:]*\btest_cuda\w*\.py", os.environ.get("PYTEST_CURRENT_TEST", ""))
    if is_of_cuda and arguments.startswith(("train ", "run ")):
        assert "--device " in arguments, f"a test of CUDA must give --device: {arguments}"


def weft(arguments, ranks=None, status=0):
    """With `ranks` of None there is no launcher."""
    require_device(arguments)
    done = subprocess.run(
        command_line(arguments, ranks), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == status, f"weft {arguments} on {ranks} ranks:\n{done.stderr}"
    return done


def client_environment():
    """For a Python program that loads the library. A sanitizer's runtime must be loaded first, and
    then needs the C++ library at hand."""
    needed = subprocess.run(["ldd", LIBRARY], capture_output=True, text=True, check=True).stdout
    first = re.findall(r"lib(?:asan|stdc\+\+)\S* => (\S+)", needed) if "libasan" in needed else []
    return {
        **os.environ,
        "LD_PRELOAD": " ".join(first),
        "ASAN_OPTIONS": "detect_leaks=0",
        "CUDA_VISIBLE_DEVICES": "",
    }


def message_of(done):
    """The last of weft's own lines, none of which several ranks may have repeated."""
    text = done.stderr.replace("\0", "")  # Open MPI 5 ends its report of an abort with one
    lines = [line for line in text.splitlines() if line.startswith("weft: ")]
    assert lines, done.stderr
    assert len(set(lines)) == len(lines), done.stderr
    return lines[-1]


def files_here():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(arguments, naming, ranks=None):
    """Exit 2, one message that has each of `naming`, and no file made or changed."""
    before = files_here()
    done = weft(arguments, ranks, status=2)
    message = message_of(done)
    assert [part for part in naming if part not in message] == [], message
    assert done.stdout == ""
    if ranks is None:
        assert done.stderr == message + "\n"
    assert files_here() == before


def weights_of(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(str(path)).graph.initializer}


@dataclass
class Run:
    folder: Path
    done: subprocess.CompletedProcess

    @property
    def weights(self):
        return weights_of(self.folder / "model.onnx")

    def records(self, having):
        lines = (self.folder / "metrics.jsonl").read_text().splitlines()
        return [record for record in map(json.loads, lines) if having in record]

    def column(self, key):
        return [record[key] for record in self.records(key)]


def save_inputs(network, data):
    onnx.save(network.model, "model.onnx")
    np.savez("data.npz", **data)


def train(network, data, flags, ranks=None):
    save_inputs(network, data)
    folder = next(path for n in itertools.count() if not (path := Path(f"run{n}")).exists())
    return Run(folder, weft(f"train model.onnx --data data.npz --out {folder} {flags}", ranks))
