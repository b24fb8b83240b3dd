"""The package under mpirun: ranks work together, and end together whatever one of them does."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import networks
import reference
from command import BUILD, ROOT, save_inputs, weights_of
from reference import assert_close, assert_same_weights

NETWORK, DATA = networks.perceptron(), networks.classes(12)


def on_two_ranks(function, network=NETWORK):
    save_inputs(network, DATA)
    mpirun = [ROOT / "scripts/one-machine.sh", BUILD / "bin/mpirun", "-np", "2"]
    program = [sys.executable, Path(__file__).with_name("ranks.py"), function]
    return subprocess.run(
        ["timeout", "--kill-after=5", "60", *mpirun, *program],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def test_ranks_share_results_and_exceptions():
    done = on_two_ranks("together")
    assert done.returncode == 1, done.stderr
    assert done.stderr.count("weft.Refused: ") >= 1, done.stderr
    assert "absent.onnx" in done.stderr
    assert "ends the job" not in done.stderr

    expected = reference.train(NETWORK, DATA, [range(12)] * 2)
    y = NETWORK.forward(expected.weights[-1], DATA["x"], None)
    for rank, rows in enumerate([y[:9], y[9:]]):
        found = np.load(f"rank{rank}.npz")
        assert_close(found["losses"], expected.losses)
        assert_close(found["y"], rows)
        assert_same_weights(found, expected.weights[-1])
    assert_same_weights(weights_of("run/model.onnx"), expected.weights[-1])

    loss, text, label, slow, ranks, interrupted = done.stdout.splitlines()[-6:]
    assert_close(float(loss), expected.losses[-1])
    assert text.startswith("""Refused: rank 1: "x": it is 'text'""")
    assert label.startswith("Refused: rank 1 on ")
    assert slow == "ValueError: only rank 0 knows"
    assert "ranks=3 starts the ranks itself, but a launcher has started 2" in ranks
    assert interrupted.startswith("KeyboardInterrupt: ")
    assert list(Path("stopped/checkpoints").iterdir())


def test_a_wide_model_is_split_as_the_command_would_split_it():
    wide = networks.perceptron(width=400_000)
    done = on_two_ranks("chooses_its_mesh", wide)
    assert done.returncode == 0, done.stderr
    assert "layout: --parallel tensor=2" in done.stderr
    y = wide.forward(wide.weights, DATA["x"].astype(np.float64), None)
    for rank, rows in enumerate([y[:9], y[9:]]):
        found = np.load(f"rank{rank}.npz")
        assert_close(found["loss"], y.mean())
        assert_close(found["y"], rows)


@pytest.mark.parametrize(
    ("function", "status", "message"),
    [
        ("raises", 1, "weft: rank 1 ends the job, after its ZeroDivisionError"),
        ("is_interrupted", 130, "weft: rank 1 ends the job, after its KeyboardInterrupt"),
        ("exits", 1, "weft: rank 1 has finished, but another rank still makes calls"),
    ],
)
def test_a_rank_that_leaves_alone_ends_the_job(function, status, message):
    done = on_two_ranks(function)
    assert done.returncode == status, done.stderr
    assert message in done.stderr
