"""A loss of several terms under the command: on layouts, in validation and across a resume. And
`weft run --output`."""

import re

import numpy as np
import pytest

import command
import loss_terms
import networks
import records
from command import BUILD, assert_refused, message_of, train, weft
from loss_terms import cross_entropy, in_float64
from reference import SGD, SGD_FLAGS, assert_close, assert_same_weights

NETWORK, DATA = loss_terms.heads(), loss_terms.samples(11)
TERMS = " ".join(f"--add-loss {term}" for term in loss_terms.ADDED)
OPTIONS = "--class-weights 0.01,0.05,0.002 --label-smoothing 0.1"
COMMON = f"--loss cross-entropy {SGD_FLAGS} --batch 9 --no-shuffle"
FLAGS = f"{COMMON} {OPTIONS} {TERMS} --normalize mass=5,3"


def descend(measure, weights, batches):
    weights, losses = in_float64(weights), []
    for batch in batches:
        losses.append(measure(weights, batch))
        gradients = loss_terms.gradients(lambda w, batch=batch: measure(w, batch), weights)
        weights = {name: w - SGD.lr * gradients[name] for name, w in weights.items()}
    return losses, weights


def expected():
    """Of two epochs. The last batch has fewer samples than some layouts have parts."""
    data = DATA | {"mass": (DATA["mass"] - 5) / 3}
    batches = [{name: x[rows] for name, x in data.items()} for rows in (slice(9), slice(9, 11))]
    losses, weights = descend(loss_terms.total, NETWORK.weights, 2 * batches)
    return losses, weights, loss_terms.total(weights, data)


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (3, "--parallel data=3 --shard optimizer"),
        (4, "--parallel pipeline=2,tensor=2 --micro-batches 2"),
        (None, "--device cuda --micro-batches 3"),
    ],
)
def test_terms_train_and_validate_as_on_the_whole_batch(ranks, layout, monkeypatch):
    if "cuda" in layout:
        monkeypatch.setattr(command, "PROGRAM", BUILD / "tests/streams/weft")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    run = train(NETWORK, DATA, f"{FLAGS} --epochs 2 --val-data data.npz {layout}", ranks)
    losses, weights, validated = expected()
    assert_close(run.column("loss"), losses)
    assert_same_weights(run.weights, weights)
    assert_close(run.column("val_loss")[-1], validated)
    counted = DATA["label"] >= 0
    guesses = NETWORK.forward(weights, DATA["x"], None).argmax(1)
    assert_close(run.column("val_accuracy")[-1], (guesses == DATA["label"])[counted].mean())


def test_a_resume_needs_the_same_terms_and_the_saved_model_runs_without_their_labels():
    run = train(NETWORK, DATA, f"{FLAGS} --steps 2")
    resume = f"train model.onnx --data data.npz --out {run.folder} --resume --steps 4"
    assert_refused(
        f"{resume} {COMMON} --add-loss mse,output=size,label=mass --normalize mass=5,3",
        [
            "--class-weights was 0.01,0.05,0.002",
            "--label-smoothing was 0.1",
            "huber,output=size",
        ],
    )
    weft(f"{resume} {FLAGS.replace('weight=0.3', 'output=y,weight=.30,label=label')}")
    losses, weights, _ = expected()
    assert_close(run.column("loss"), losses)

    weft(f"export model.onnx --checkpoint {run.folder} --out saved.onnx")
    np.savez("x.npz", x=DATA["x"])
    infer = "run saved.onnx --data x.npz --out y.npz --batch 4"
    refusal = weft(infer, status=2)
    assert "--normalize mass=5,3" in refusal.stderr
    assert re.search(r'no array "gate".*--output y$', message_of(refusal))
    weft(f"{infer} --output size --output hidden --parallel data=2", ranks=2)
    found, hidden = np.load("y.npz"), networks.hidden_layer(weights, DATA["x"])
    assert list(found) == ["hidden", "size"]
    assert_close(found["size"], hidden @ weights["size.weight"])


def test_validation_leaves_out_a_term_that_only_training_has():
    weights = records.draw(0, main=(4, 3), aux=(4, 2))
    model = records.recorded(
        [("x", records.FLOAT, ["n", 4])],
        [("y", records.FLOAT, ["n", 3])],
        {"parameter": weights},
        [records.node("MatMul", "x main", "y")],
        [records.node("MatMul", "x main", "t"), records.node("MatMul", "x aux", "u")],
        {"y": "t"},
    )
    records.mark(model.training_info[0].algorithm.output.add(name="u"), training_output="extra")
    np.savez("val.npz", x=DATA["x"], label=DATA["label"])
    flags = f"--loss cross-entropy {SGD_FLAGS} --batch 11"
    flags += " --add-loss cross-entropy,output=extra,label=side,weight=0.4"
    run = train(networks.Network(model, weights, None), DATA, f"{flags} --val-data val.npz")

    def main(w, data):
        return cross_entropy(data["x"] @ w["main"], data["label"])

    def both(w, data):
        return main(w, data) + 0.4 * cross_entropy(data["x"] @ w["aux"], data["side"])

    losses, trained = descend(both, weights, [DATA])
    assert_close(run.column("loss"), losses)
    assert_same_weights(run.weights, trained)
    assert_close(run.column("val_loss"), [main(trained, DATA)])
    assert "exists only in training" in weft("inspect model.onnx").stdout
    assert_refused("run model.onnx --data val.npz --out y.npz --output extra", ["only in training"])
