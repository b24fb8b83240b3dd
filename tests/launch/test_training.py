"""Each flag of the loss and the optimizer means what it means in PyTorch."""

import math

import numpy as np
import pytest

import networks
import reference
from command import train
from networks import classes, normal
from reference import IGNORED, SGD_FLAGS, Optimizer, assert_close, assert_trained_as, batches

STEPS = batches(range(10), 4) * 2
SIX_STEPS = "--batch 4 --epochs 2 --no-shuffle"


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize(
    ("loss", "labels"),
    [
        ("cross-entropy", {"label": classes(10)["label"]}),
        ("bce", {"label": (normal(10, 3) > 0).astype(np.float32)}),
        ("mse", {"label": normal(10, 3)}),
        ("output:y", {}),
    ],
)
def test_loss(loss, labels, ranks):
    network, data = networks.perceptron(), {"x": normal(10, 4), **labels}
    run = train(network, data, f"--loss {loss} {SGD_FLAGS} {SIX_STEPS}", ranks)
    assert_trained_as(run, reference.train(network, data, STEPS, loss))


def test_loss_on_a_named_output():
    network, data = networks.perceptron(), {"x": normal(10, 4), "label": normal(10, 5)}
    network.forward = lambda w, x, _: networks.hidden_layer(w, x)
    run = train(network, data, f"--loss mse --output hidden {SGD_FLAGS} {SIX_STEPS}")
    assert_trained_as(run, reference.train(network, data, STEPS, "mse"))


@pytest.mark.parametrize("classes_last", [True, False])
def test_cross_entropy_with_a_label_for_each_position(classes_last):
    """The output is [batch, 2, 3]: labels [batch, 2] have 3 classes, and [batch, 3] have 2."""
    network = networks.linear(normal(4, 3), leading=[2])
    positions, count = (2, 3) if classes_last else (3, 2)
    labels = np.random.default_rng(0).integers(0, count, (10, positions))
    labels[::3, 0] = IGNORED
    if not classes_last:
        network.forward = lambda w, x, _: (x @ w["w"]).transpose(0, 2, 1)
    data = {"x": normal(10, 2, 4), "label": labels}
    run = train(network, data, f"--loss cross-entropy {SGD_FLAGS} {SIX_STEPS}", ranks=3)
    assert_trained_as(run, reference.train(network, data, STEPS))


OPTIMIZERS = {
    "": Optimizer("adam", 1e-3),
    "--optimizer sgd": Optimizer("sgd", 1e-3),
    "--optimizer adamw --lr 0.1": Optimizer("adamw", 0.1, decay=0.01),
    "--optimizer adagrad": Optimizer("adagrad", 1e-2, eps=1e-10),
    "--optimizer sgd --lr 0.1 --momentum 0.9 --weight-decay 0.1": Optimizer("sgd", 0.1, 0.9, 0.1),
    "--optimizer adam --lr 0.05 --betas 0.7,0.8 --eps 0.01 --weight-decay 0.3": Optimizer(
        "adam", 0.05, decay=0.3, betas=(0.7, 0.8), eps=0.01
    ),
    "--optimizer adamw --lr 0.05 --weight-decay 4": Optimizer("adamw", 0.05, decay=4),
    "--optimizer adagrad --lr 0.1 --eps 0.1 --weight-decay 0.2": Optimizer(
        "adagrad", 0.1, decay=0.2, eps=0.1
    ),
}


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize("flags", OPTIMIZERS)
def test_optimizer(flags, ranks):
    network, data = networks.perceptron(), classes(10)
    run = train(network, data, f"--loss cross-entropy {flags} {SIX_STEPS}", ranks)
    assert_trained_as(run, reference.train(network, data, STEPS, optimizer=OPTIMIZERS[flags]))


def half_cosine(steps):
    return [(1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps)]


@pytest.mark.parametrize(
    ("flags", "factors"),
    [
        ("--schedule constant", [1] * 6),
        ("--warmup 4", [1 / 4, 2 / 4, 3 / 4, 1, 1, 1]),
        ("--warmup 12", [step / 12 for step in range(1, 7)]),
        ("--schedule linear", [6 / 6, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
        ("--schedule linear --warmup 2", [1 / 2, 1, 4 / 4, 3 / 4, 2 / 4, 1 / 4]),
        ("--schedule linear --steps 4", [4 / 4, 3 / 4, 2 / 4, 1 / 4]),
        ("--schedule cosine", half_cosine(6)),
        ("--schedule cosine --warmup 2", [1 / 2, 1, *half_cosine(4)]),
    ],
)
def test_schedule(flags, factors):
    network, data = networks.perceptron(), classes(10)
    run = train(network, data, f"--loss cross-entropy {SGD_FLAGS} {SIX_STEPS} {flags}")
    assert_close(run.column("lr"), reference.SGD.lr * np.array(factors))
    assert_trained_as(run, reference.train(network, data, STEPS[: len(factors)], factors=factors))


@pytest.mark.parametrize("ranks", [None, 3])
def test_clipping_takes_the_global_norm_before_the_decay(ranks):
    network, data, limit = networks.perceptron(), classes(10), 0.9
    expected = reference.train(network, data, STEPS, optimizer=Optimizer(decay=0.1), clip=limit)
    assert min(expected.norms) < limit < max(expected.norms)
    flags = f"--loss cross-entropy {SGD_FLAGS} {SIX_STEPS} --weight-decay 0.1 --clip-norm {limit}"
    assert_trained_as(train(network, data, flags, ranks), expected)


@pytest.mark.parametrize(
    ("flags", "frozen"),
    [
        ("--freeze first.*", ["first.weight", "first.bias"]),
        ("--freeze first.bias --freeze second.w*", ["first.bias", "second.weight"]),
        ("--freeze * --train *.bias", ["first.weight", "second.weight"]),
    ],
)
def test_freezing(flags, frozen):
    network, data = networks.perceptron(), classes(10)
    run = train(network, data, f"--loss cross-entropy {SGD_FLAGS} {SIX_STEPS} {flags}", ranks=2)
    assert_trained_as(run, reference.train(network, data, STEPS, frozen=frozen))
    for name in frozen:
        np.testing.assert_array_equal(run.weights[name], network.weights[name])


@pytest.mark.parametrize(
    ("exported_training", "flags", "frozen"),
    [
        (True, "", False),
        (False, "", True),
        (True, "--batch-norm frozen", True),
        (False, "--batch-norm train", False),
    ],
)
def test_batch_norm_mode(exported_training, flags, frozen):
    network, data = networks.normalized(exported_training, frozen), classes(10)
    run = train(network, data, f"--loss cross-entropy {SGD_FLAGS} {SIX_STEPS} {flags}")
    assert_trained_as(run, reference.train(network, data, STEPS))


@pytest.mark.parametrize(
    ("flags", "epochs"),
    [
        ("", [1, 1, 1]),
        ("--steps 4", [1, 1, 1, 2]),
        ("--steps 2 --epochs 5", [1, 1]),
        ("--steps 50 --epochs 2", [1, 1, 1, 2, 2, 2]),
    ],
)
def test_the_first_limit_reached_ends_the_run(flags, epochs):
    run = train(networks.perceptron(), classes(10), f"--loss cross-entropy --batch 4 {flags}")
    assert run.column("epoch") == epochs
