"""--metric, against each metric's definition in NumPy. The learning rate is 0."""

from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

import command
import loss_terms
import networks
import reference
from command import BUILD, assert_refused, save_inputs, train
from networks import normal
from reference import assert_close

IGNORED = -100
VALIDATE = "--lr 0 --steps 1 --val-data data.npz"


def ask(*metrics):
    return " ".join(f"--metric {metric}" for metric in metrics)


def f1_of_columns(said, true):
    """NaN for a column that is never said and never true."""
    with np.errstate(invalid="ignore"):
        return 2 * (said & true).sum(0) / (said.sum(0) + true.sum(0))


def auc(scores, true):
    areas = [
        (np.sign(column[mask, None] - column[~mask]).mean() + 1) / 2
        for column, mask in zip(scores.T, true.T, strict=True)
        if mask.any() and not mask.all()
    ]
    return np.mean(areas)


def assert_figures(run, **expected):
    (record,) = run.records("val_loss")
    assert set(record) == {"step", "epoch", "val_loss", *(f"val_{name}" for name in expected)}
    for name, value in expected.items():
        assert_close(record[f"val_{name}"], value)


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (None, "--batch 64 --label-smoothing 0.2 --class-weights 1,2,3,4,5,6,7,0.5,1"),
        (None, "--batch 7 --micro-batches 3 --device cuda"),
        (3, "--batch 11 --shard all --micro-batches 2"),
        (4, "--batch 8 --parallel tensor=2,pipeline=2"),
    ],
)
def test_metrics_of_cross_entropy(ranks, flags, monkeypatch):
    """Of 9 classes, the last two are no label and the last is never predicted. Classes 0 and 1
    always tie, and some samples are repeated under other labels."""
    if "cuda" in flags:
        monkeypatch.setattr(command, "PROGRAM", BUILD / "tests/streams/weft")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    random = np.random.default_rng(0)
    x, label = random.integers(-3, 4, (23, 2, 4)), random.integers(0, 7, (23, 2))
    x[15:], x[..., 0], label[:4], label[9, 1] = x[4:12], 1, IGNORED, IGNORED
    first, second = random.integers(-4, 5, (4, 6)) / 4, random.integers(-4, 5, (6, 9)) / 4
    first[:, 0], second[:, 1], second[:, 8] = [1, 0, 0, 0], second[:, 0], [-20, 0, 0, 0, 0, 0]
    nodes = [make_node("MatMul", ["x", "a"], ["h"]), make_node("MatMul", ["h", "b"], ["y"])]
    weights = {"a": first.astype(np.float32), "b": second.astype(np.float32)}
    network = networks.assemble(nodes, [2, 4], [2, 9], weights)
    flags += f" --loss cross-entropy {VALIDATE} {ask('f1', 'top5', 'auc', 'perplexity')}"
    run = train(network, {"x": x.astype(np.float32), "label": label}, flags, ranks)

    y, label = (x @ first @ second)[label != IGNORED], label[label != IGNORED]
    said, true = (np.eye(9, dtype=bool)[classes] for classes in (y.argmax(1), label))
    f1 = np.nanmean(f1_of_columns(said, true))
    assert_figures(
        run,
        accuracy=(y.argmax(1) == label).mean(),
        f1=f1,
        top5=(np.argsort(-y, kind="stable")[:, :5] == label[:, None]).any(1).mean(),
        auc=auc(np.exp(y) / np.exp(y).sum(1, keepdims=True), true),
        perplexity=np.exp(reference.cross_entropy(y, label)),
    )
    assert f"F1 {f1:.4f}, AUC " in run.done.stdout
    page = Path(run.folder, "report.html").read_text()
    for name in ("accuracy", "top-5 accuracy", "F1", "AUC", "perplexity"):
        assert f"<h2>Validation {name}</h2>" in page
    assert "MAE" not in page


@pytest.mark.parametrize("channels", [1, 3])
def test_metrics_of_bce_go_by_the_layers_channels(channels):
    """Logits reach far beyond where a sigmoid is 1. A third channel is never on."""
    x = np.concatenate([100 * normal(9, 2, 5).round(1), -np.ones((9, 1, 5), np.float32)], 1)
    label = x + 100 * normal(9, 3, 5, seed=1) * (x != -1) > 0
    filters = np.eye(3, dtype=np.float32)[:channels, :, None]
    nodes = [make_node("Conv", ["x", "w"], ["y"])]
    network = networks.assemble(nodes, [3, 5], [channels, 5], {"w": filters})
    data = {"x": x, "label": label[:, :channels].astype(np.float32)}
    run = train(network, data, f"--loss bce --batch 4 {VALIDATE} {ask('f1', 'auc')}")
    y, true = (a[:, :channels].swapaxes(1, 2).reshape(-1, channels) for a in (x, label))
    f1 = np.nan_to_num(f1_of_columns(y > 0, true)).mean()
    assert_figures(run, accuracy=((y > 0) == true).mean(), f1=f1, auc=auc(y, true))


@pytest.mark.parametrize(("shape", "positive"), [((1, 3), "1"), ((3, 3), "1,5,0.2")])
def test_bce_keeps_its_columns_where_the_output_is_squeezed(shape, positive):
    """Labels of the first shape have an axis that the output lacks. In the last batch, of one
    sample, the output also lacks the samples' axis."""
    x, label, w = normal(9, *shape), normal(9, *shape, seed=1) > [-1, 0, 1], normal(3, 3, seed=2)
    nodes = [make_node("MatMul", ["x", "w"], ["h"]), make_node("Squeeze", ["h"], ["y"])]
    network = networks.assemble(nodes, shape, [n for n in shape if n > 1], {"w": w})
    flags = f"--loss bce --pos-weight {positive} --batch 4 {VALIDATE} {ask('f1', 'auc')}"
    data = {"x": x, "label": label.astype(np.float32)}
    y, true = (x @ w).reshape(-1, 3), label.reshape(-1, 3)
    f1 = f1_of_columns(y > 0, true).mean()
    run = train(network, data, flags)
    assert_figures(run, accuracy=((y > 0) == true).mean(), f1=f1, auc=auc(y, true))
    loss = loss_terms.bce(y, true.astype(float), np.array(positive.split(","), float))
    assert_close(run.column("val_loss"), [loss])


@pytest.mark.parametrize(
    ("normalize", "mean", "deviation", "ranks"),
    [("5,3", 5, 3, None), ("5:-1,3:0.5", [5, -1], [3, 0.5], 2)],
)
def test_mae_is_in_the_labels_units(normalize, mean, deviation, ranks):
    """On two ranks, the first is fed no labels."""
    nodes = [make_node("MatMul", ["x", "a"], ["h"]), make_node("MatMul", ["h", "b"], ["y"])]
    weights, x, label = {"a": normal(4, 4), "b": normal(4, 2)}, normal(9, 4), 4 * normal(9, 2)
    flags = f"--loss huber --batch 4 {VALIDATE} --metric mae --normalize label={normalize}"
    flags += f" --parallel pipeline={ranks or 1}"
    run = train(networks.assemble(nodes, [4], [2], weights), {"x": x, "label": label}, flags, ranks)
    assert_figures(run, mae=abs(x @ weights["a"] @ weights["b"] * deviation + mean - label).mean())


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--loss bce --metric top5", ["top5", "--loss cross-entropy"]),
        ("--loss cross-entropy --metric f1 --metric mae", ["mae", "mse, l1 or huber"]),
        ("--loss cross-entropy --metric f1,auc", ['"f1,auc"', "Repeat"]),
    ],
)
def test_a_metric_that_cannot_be_measured_is_refused(flags, naming):
    save_inputs(networks.perceptron(), networks.classes(4))
    assert_refused(f"train model.onnx --data data.npz --out out {VALIDATE} {flags}", naming)
