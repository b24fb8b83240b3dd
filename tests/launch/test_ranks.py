"""The result does not depend on the number of ranks, the transport or the kernels."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

import networks
import reference
from command import LIBRARY, PROGRAM, client_environment, save_inputs, train, weft
from networks import classes, normal
from reference import (
    IGNORED,
    SGD_FLAGS,
    assert_close,
    assert_same_weights,
    assert_trained_as,
    batches,
)

IN_ORDER = f"--loss cross-entropy {SGD_FLAGS} --no-shuffle"


@pytest.mark.parametrize("kernels", ["best", "portable"])
@pytest.mark.parametrize(
    ("ranks", "transport"),
    [(None, "auto"), (1, "auto"), *((n, kind) for n in (2, 3, 4) for kind in ("auto", "mpi"))],
)
def test_convolutional_network(ranks, transport, kernels):
    network, data = networks.convolutional(), {**classes(13), "x": normal(13, 2, 6, 6)}
    flags = f"{IN_ORDER} --batch 5 --transport {transport} --kernels {kernels}"
    expected = reference.train(network, data, batches(range(13), 5))
    assert_trained_as(train(network, data, flags, ranks), expected)


def test_one_rank_loads_no_mpi(monkeypatch):
    monkeypatch.setenv("LD_DEBUG", "files")  # the loader names each library that it maps
    data = {"x": normal(2, 1)}
    loaded = train(networks.linear(np.ones((1, 1))), data, "--loss output:y --steps 1").done.stderr
    assert "file=libweft.so" in loaded
    assert "libmpi" not in loaded


def test_a_launched_rank_without_mpi_does_not_train_alone():
    save_inputs(networks.linear(np.ones((1, 1))), {"x": normal(2, 1)})
    without_module = Path(shutil.copy(LIBRARY, ".")).resolve()
    environment = client_environment() | {"OMPI_COMM_WORLD_SIZE": "2"}
    environment["LD_PRELOAD"] += f" {without_module}"
    arguments = "train model.onnx --data data.npz --loss output:y --steps 1 --out run"
    done = subprocess.run(
        [PROGRAM, *arguments.split()], env=environment, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 2, done.stderr
    assert "needs MPI, which cannot be loaded (libweft-mpi.so: " in done.stderr
    assert "weft-train[mpi]" in done.stderr
    assert not Path("run").exists()


def shuffled_orders(count, epochs, seed):
    """Read from the losses of a model that gives each sample's number, one sample a step."""
    data = {"x": np.arange(count, dtype=np.float32)[:, None]}
    flags = f"--loss output:y --optimizer sgd --lr 1e-30 --batch 1 --epochs {epochs} --seed {seed}"
    losses = train(networks.linear(np.ones((1, 1))), data, flags).column("loss")
    return batches(map(round, losses), count)


def test_shuffling_visits_each_sample_once_in_an_order_of_seed_and_epoch():
    orders = shuffled_orders(23, epochs=2, seed=1) + shuffled_orders(23, epochs=1, seed=2)
    assert all(sorted(order) == list(range(23)) for order in orders)
    assert len({*map(tuple, orders), tuple(range(23))}) == 4


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_shuffled_training_equals_one_rank(ranks):
    network, data = networks.perceptron(), classes(23)
    steps = [rows for order in shuffled_orders(23, epochs=2, seed=7) for rows in batches(order, 6)]
    flags = f"--loss cross-entropy {SGD_FLAGS} --batch 6 --epochs 2 --seed 7"
    alone = train(network, data, flags)
    together = train(network, data, f"{flags} --parallel data={ranks} --micro-batches 1", ranks)
    assert_trained_as(together, reference.train(network, data, steps))
    assert_same_weights(together.weights, alone.weights)


def test_last_batch_leaves_a_rank_nothing():
    network, data = networks.perceptron(), classes(10)
    run = train(network, data, f"{IN_ORDER} --batch 4 --epochs 2", ranks=3)
    assert run.column("samples") == [4, 4, 2] * 2
    assert_trained_as(run, reference.train(network, data, batches(range(10), 4) * 2))


@pytest.mark.parametrize("kernels", ["best", "portable"])
def test_batch_norm_with_two_samples_on_four_ranks(kernels):
    """Over two samples the unbiased running variance is twice the biased one."""
    network, data = networks.normalized(), classes(6)
    run = train(network, data, f"{IN_ORDER} --batch 2 --kernels {kernels}", ranks=4)
    assert_trained_as(run, reference.train(network, data, batches(range(6), 2)))


@pytest.mark.parametrize("ranks", [None, 3])
def test_batch_norm_called_twice_moves_its_statistics_twice(ranks):
    first, second = networks.norm_node("sum", "once", True), networks.norm_node("bent", "y", True)
    second.output[1:] = ["newer_mean", "newer_var"]
    bend = make_node("Sin", ["once"], ["bent"])
    nodes = [make_node("MatMul", ["x", "w"], ["sum"]), first, bend, second]

    def forward(w, x, statistics):
        once = networks.batch_norm(w, x @ w["w"], statistics)
        return networks.batch_norm(w | (statistics or {}), np.sin(once), statistics)

    weights = {"w": networks.normal(4, 3), **networks.norm_weights(3)}
    network, data = networks.assemble(nodes, [4], [3], weights, forward), classes(10)
    run = train(network, data, f"{IN_ORDER} --batch 5", ranks)
    assert_trained_as(run, reference.train(network, data, batches(range(10), 5)))


def test_ranks_that_count_1_and_99_labels_divide_by_100():
    network, data = networks.perceptron(), classes(198)
    data["label"][1:99] = IGNORED
    run = train(network, data, f"{IN_ORDER} --batch 198", ranks=2)
    assert_trained_as(run, reference.train(network, data, batches(range(198), 198)))


@pytest.mark.parametrize("ranks", [None, 2])
def test_batch_of_ignored_labels_adds_no_gradient(ranks):
    network, data = networks.perceptron(), classes(12)
    data["label"][4:8] = IGNORED
    run = train(network, data, f"{IN_ORDER} --batch 4", ranks)
    assert run.column("loss")[1] == 0
    without = reference.train(network, data, [[0, 1, 2, 3], [8, 9, 10, 11]])
    assert_same_weights(run.weights, without.weights[-1])


def dropout_counts(ranks, steps, seed=0, samples=5, width=64):
    """In how many steps each unit was kept. Sample i alone reads, and so moves, row i of w."""
    nodes = [
        make_node("MatMul", ["x", "w"], ["row"]),
        networks.constant("ratio", np.float32(0.25)),
        networks.constant("training", True),
        make_node("Dropout", ["row", "ratio", "training"], ["y"]),
    ]
    weights = {"w": np.zeros((samples, width), np.float32)}
    network = networks.assemble(nodes, [samples], [width], weights)
    flags = f"--loss output:y --optimizer sgd --lr {samples * width * 0.75} --batch {samples}"
    flags += f" --steps {steps} --seed {seed} --no-shuffle"
    run = train(network, {"x": np.eye(samples, dtype=np.float32)}, flags, ranks)
    counts = -run.weights["w"]
    assert_close(counts, counts.round())
    return counts.round(), run


def test_dropout_draws_the_same_masks_on_any_ranks():
    masks, _ = dropout_counts(None, steps=1)
    assert set(masks.flat) == {0, 1}
    assert abs(masks.mean() - 0.75) < 0.1  # four standard deviations
    assert len(np.unique(masks, axis=0)) == len(masks)
    for ranks in (1, 2, 3, 4):
        np.testing.assert_array_equal(dropout_counts(ranks, steps=1)[0], masks)
    assert (dropout_counts(None, steps=1, seed=1)[0] != masks).any()


def test_dropout_draws_anew_each_step_and_is_off_in_the_saved_model():
    counts, run = dropout_counts(2, steps=2)
    assert set(counts.flat) == {0, 1, 2}
    weft(f"run {run.folder}/model.onnx --data data.npz --out y.npz")
    assert_close(np.load("y.npz")["y"], -counts)


@pytest.mark.parametrize("ranks", [None, 3])
def test_unused_parameter_is_left_alone_and_mentioned_once(ranks):
    """AdamW would decay it even with a zero gradient."""
    network = networks.perceptron()
    flags = "--loss output:hidden --optimizer adamw --weight-decay 0.5 --lr 0.1"
    run = train(network, {"x": normal(6, 4)}, flags, ranks)
    for name in ("second.weight", "second.bias"):
        np.testing.assert_array_equal(run.weights[name], network.weights[name])
    assert (run.weights["first.weight"] != network.weights["first.weight"]).all()
    assert run.done.stderr.count("second.weight") == 1


@pytest.mark.parametrize("ranks", [None, 3])
def test_parameter_used_twice_gets_the_sum(ranks):
    nodes = [
        make_node("MatMul", ["x", "w"], ["sum"]),
        make_node("Tanh", ["sum"], ["hidden"]),
        make_node("MatMul", ["hidden", "w"], ["y"]),
    ]
    network = networks.assemble(
        nodes, [4], [4], {"w": normal(4, 4) / 2}, lambda w, x, _: np.tanh(x @ w["w"]) @ w["w"]
    )
    run = train(network, classes(8), f"{IN_ORDER} --batch 4", ranks)
    assert_trained_as(run, reference.train(network, classes(8), batches(range(8), 4)))
