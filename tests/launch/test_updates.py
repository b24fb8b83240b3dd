"""--group, --optimizer muon, --ema and grad_norm on several layouts and on the test device, and
ema.onnx in the run's folder. tests/python/test_update_options.py has what one process can show."""

from pathlib import Path

import pytest

import command
import networks
import reference
import update_reference
from backends import flags_for
from command import Run, assert_refused, save_inputs, train, weft, weights_of
from networks import normal
from reference import SGD_FLAGS, Optimizer, assert_close, assert_same_weights, batches
from test_streams import STAND_INS
from update_reference import LOOKUPS, averaged, lookups, muon

TRAIN = "train model.onnx --data data.npz --out run"
MUON = """--loss cross-entropy --optimizer muon --lr 0.05 --group 'up.*:lr=0.02,weight-decay=0'
    --clip-norm 0.2 --ema 0.6 --warmup 2 --batch 6 --no-shuffle --epochs 2"""


@pytest.fixture(scope="module")
def by_muon():
    optimizers = {"up.bias": Optimizer("adamw", 0.02), "up.weight": muon(0.02, 0), "*": muon(0.05)}
    steps = 2 * batches(range(10), 6)
    return update_reference.train(lookups(), LOOKUPS, steps, optimizers, [0.5, 1, 1, 1], clip=0.2)


def assert_trained_by_muon(run, expected):
    reference.assert_trained_as(run, expected)
    assert_close(run.column("grad_norm"), expected.norms)
    assert_same_weights(weights_of(run.folder / "ema.onnx"), averaged(expected.weights, 0.6))


def test_muon_resumes_on_other_layouts(by_muon):
    save_inputs(lookups(), LOOKUPS)
    weft(f"{TRAIN} {MUON} --steps 1 --parallel data=3 --shard optimizer", 3)
    weft(f"{TRAIN} {MUON} --steps 3 --resume --parallel tensor=2", 2)
    done = weft(f"{TRAIN} {MUON} --resume --parallel pipeline=2 --micro-batches 2", 2)
    assert_trained_by_muon(Run(Path("run"), done), by_muon)


def test_muon_on_a_device_that_works_a_step_ahead(by_muon, monkeypatch):
    monkeypatch.setattr(command, "PROGRAM", STAND_INS / "weft")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert_trained_by_muon(train(lookups(), LOOKUPS, f"{MUON} --device cuda"), by_muon)


def test_muon_with_cudas_kernels(by_muon, monkeypatch):
    run = train(lookups(), LOOKUPS, f"{MUON} {flags_for('cuda', monkeypatch)}")
    reference.assert_close(run.column("grad_norm")[0], by_muon.norms[0])
    # The iteration may be in TF32.
    for name, array in averaged(by_muon.weights, 0.6).items():
        assert weights_of(run.folder / "ema.onnx")[name] == pytest.approx(array, abs=2e-3)


def test_the_average_in_flat_shards():
    """Through the window in the filters' own layout, and then through messages."""
    net = networks.convolutional()
    data = {"x": normal(6, 2, 6, 6), "label": networks.classes(6)["label"]}
    history = reference.train(net, data, 4 * [range(6)]).weights
    save_inputs(net, data)
    flags = f"{TRAIN} --loss cross-entropy {SGD_FLAGS} --ema 0.7 --shard optimizer"
    for steps, ranks, more in (2, 3, ""), (4, 2, "--resume --transport mpi"):
        weft(f"{flags} --steps {steps} --parallel data={ranks} {more}", ranks)
        statistics = {name: history[steps - 1][name] for name in ("running_mean", "running_var")}
        expected = averaged(history[:steps], 0.7) | statistics
        assert_same_weights(weights_of("run/ema.onnx"), expected)
    weft("export model.onnx --checkpoint run --ema --out exported.onnx")
    assert_same_weights(weights_of("exported.onnx"), expected)


def test_overwriting_removes_a_runs_average_and_spares_a_users_file():
    save_inputs(networks.perceptron(), networks.classes(4))
    flags = f"{TRAIN} --loss cross-entropy"
    Path("run").mkdir()
    Path("run/ema.onnx").write_bytes(Path("model.onnx").read_bytes())
    assert_refused(f"{flags} --ema 0.5", ["already holds a run (ema.onnx)"])
    assert "would replace run/ema.onnx" in weft(f"{flags} --ema 0.5 --resume", status=2).stderr
    for more in "", "--overwrite":
        weft(f"{flags} {more}")
        assert Path("run/ema.onnx").read_bytes() == Path("model.onnx").read_bytes()
    weft(f"{flags} --overwrite --ema 0.5")
    weft(f"{flags} --overwrite --group '*.bias:lr=1e-2'")
    assert not Path("run/ema.onnx").exists()
    assert_refused("export model.onnx --checkpoint run --ema --out e.onnx", ["no moving average"])
    done = weft(f"{flags} --resume --steps 2")
    assert "--group was *.bias:lr=0.01, and is now left out" in done.stderr
