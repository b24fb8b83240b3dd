"""What training reads and what it leaves: data, the model, metrics, validation and progress."""

import gzip
import os
import pty
import re
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import networks
import reference
from command import Run, command_line, message_of, save_inputs, train, weft, weights_of
from networks import classes, normal
from reference import IGNORED, SGD_FLAGS, assert_close, assert_trained_as, batches

STEPS = batches(range(10), 4)
FLAGS = f"--loss cross-entropy {SGD_FLAGS} --batch 4 --no-shuffle"


def train_from(arguments, ranks=None):
    return Run(Path("out"), weft(f"train {arguments} {FLAGS} --out out", ranks))


def test_metrics_have_one_record_a_step():
    records = train(networks.perceptron(), classes(10), FLAGS, ranks=2).records("step")
    keys = {"step", "epoch", "loss", "lr", "samples", "seconds", "exchanged_bytes"}
    assert [set(record) for record in records] == [keys] * 3
    counts = [(record["step"], record["epoch"], record["samples"]) for record in records]
    assert counts == [(1, 1, 4), (2, 1, 4), (3, 1, 2)]
    assert all(type(count) is int for row in counts for count in row)
    assert 0 < records[0]["seconds"] <= records[1]["seconds"] <= records[2]["seconds"]


@pytest.mark.parametrize("ranks", [None, 3])
def test_validation_is_in_inference_mode_over_all_counted_labels(ranks):
    network, data, held_out = networks.normalized(), classes(10), classes(13, seed=5)
    held_out["label"][[0, 1, 2, 7]] = IGNORED
    np.savez("held.npz", **held_out)
    run = train(network, data, f"{FLAGS} --steps 7 --val-data held.npz --val-every 2", ranks)
    expected = reference.train(network, data, (STEPS * 3)[:7])
    assert_trained_as(run, expected)

    records = run.records("val_loss")
    assert [record["step"] for record in records] == [2, 3, 4, 6, 7]
    counted = held_out["label"] != IGNORED
    for record in records:
        y = network.forward(expected.weights[record["step"] - 1], held_out["x"], None)
        assert "loss" not in record
        assert_close(record["val_loss"], reference.cross_entropy(y, held_out["label"]))
        assert_close(record["val_accuracy"], (y.argmax(1) == held_out["label"])[counted].mean())
    assert run.done.stderr.count("validation loss") == len(records)
    assert f"accuracy {records[-1]['val_accuracy']:.2%}" in run.done.stdout


@pytest.mark.parametrize("ranks", [None, 2])
def test_keep_best(ranks):
    """Each step takes w a fifth of the way to 2: 0.4, 0.72, 0.976, 1.1808, 1.34464. Best is 1."""
    ones = np.ones((4, 1), np.float32)
    np.savez("held.npz", x=ones, label=ones)
    flags = "--loss mse --optimizer sgd --lr 0.1 --epochs 5 --val-data held.npz --keep-best"
    run = train(networks.linear(np.zeros((1, 1))), {"x": ones, "label": 2 * ones}, flags, ranks)
    assert_close(weights_of(run.folder / "best.onnx")["w"], [[0.976]])
    assert_close(run.weights["w"], [[1.34464]])
    assert_close(run.column("val_loss"), (1 - np.array([0.4, 0.72, 0.976, 1.1808, 1.34464])) ** 2)
    assert run.records("val_accuracy") == []


def test_saved_model_is_the_users_graph_in_inference_mode():
    network = networks.convolutional()
    network.model.doc_string = "kept"
    onnx.helper.set_model_props(network.model, {"author": "someone"})
    run = train(network, {**classes(10), "x": normal(10, 2, 6, 6)}, FLAGS)
    saved = onnx.load(str(run.folder / "model.onnx"))
    onnx.checker.check_model(saved, full_check=True)
    assert (saved.doc_string, saved.metadata_props) == ("kept", network.model.metadata_props)
    graph, original = saved.graph, network.model.graph
    assert (graph.input, graph.output) == (original.input, original.output)
    assert [node.op_type for node in graph.node] == [node.op_type for node in original.node]
    assert [(t.name, t.dims, t.data_type) for t in graph.initializer] == [
        (t.name, t.dims, t.data_type) for t in original.initializer
    ]
    norm = graph.node[1]
    assert norm.output == ["norm"]
    assert not any(a.i for a in norm.attribute if a.name == "training_mode")
    (events,) = run.folder.glob("events.out.tfevents.*")
    assert {path.name for path in run.folder.glob("[!.]*")} == {
        events.name,
        "model.onnx",
        "metrics.jsonl",
        "report.html",
        "weft-config.json",
        "checkpoints",
    }


@pytest.mark.parametrize("ranks", [None, 2])
def test_model_with_external_data(ranks):
    network, data = networks.perceptron(), classes(10)
    np.savez("data.npz", **data)
    Path("export").mkdir()
    onnx.save(
        network.model, "export/m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    before = Path("export/w").read_bytes()
    run = train_from("export/m.onnx --data data.npz", ranks)
    assert Path("export/w").read_bytes() == before
    Path("export/w").unlink()
    assert_trained_as(run, reference.train(network, data, STEPS))


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def test_data_from_several_files_is_joined_converted_and_normalized():
    network, data = networks.perceptron(), classes(10)
    pixels = np.random.default_rng(0).integers(0, 256, (10, 4), dtype=np.uint8)
    onnx.save(network.model, "model.onnx")
    Path("first.gz").write_bytes(gzip.compress(idx(pixels[:3])))
    np.save("second.npy", np.asfortranarray(pixels[3:].astype(">f8")))
    np.savez_compressed("labels.npz", label=data["label"].astype(np.float32)[:, None])
    sources = "--data x=first.gz --data x=second.npy --data labels.npz --normalize x=128,64"
    data["x"] = (pixels - 128.0) / 64
    run = train_from(f"model.onnx {sources}", ranks=2)
    assert_trained_as(run, reference.train(network, data, STEPS))


def test_overwrite_leaves_nothing_of_the_old_run():
    network, data = networks.perceptron(), classes(10)
    save_inputs(network, data)
    train_from("model.onnx --data data.npz --epochs 3 --val-data data.npz --keep-best")
    run = train_from("model.onnx --data data.npz --overwrite", ranks=2)
    assert_trained_as(run, reference.train(network, data, STEPS))
    assert not Path("out/best.onnx").exists()


@pytest.mark.parametrize("ranks", [None, 3])
def test_loss_that_is_not_a_number_stops_the_run(ranks):
    """The model takes a square root, and the third batch has a negative value."""
    nodes = [
        onnx.helper.make_node("Sqrt", ["x"], ["root"]),
        onnx.helper.make_node("MatMul", ["root", "w"], ["y"]),
    ]
    data = {**classes(16), "x": abs(normal(16, 4))}
    data["x"][11, 0] = -1
    save_inputs(networks.assemble(nodes, [4], [3], {"w": normal(4, 3)}), data)
    done = weft(f"train model.onnx --data data.npz {FLAGS} --out out", ranks, status=1)
    assert "step 3" in message_of(done)
    assert Run(Path("out"), done).column("step") == [1, 2]
    assert not Path("out/model.onnx").exists()


STEP_LINE = r"step {}/3  epoch 1/1  loss [\d.]+  \d+ samples/s  \d+ s left"


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_log_gets_plain_lines_once(ranks, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    run = train(networks.perceptron(), classes(10), FLAGS, ranks)
    for step in (1, 3):
        assert len(re.findall(f"^{STEP_LINE.format(step)}$", run.done.stderr, re.MULTILINE)) == 1
    assert "\033" not in run.done.stderr
    assert run.done.stdout.count("trained to step 3") == 1


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_terminal_gets_one_line_that_is_replaced(ranks, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    save_inputs(networks.perceptron(), classes(10))
    screen, terminal = pty.openpty()
    line = command_line(f"train model.onnx --data data.npz {FLAGS} --out out", ranks)
    subprocess.run(line, stdin=subprocess.DEVNULL, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how Linux reports the end of a terminal's output
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    text = re.sub(r"\033\[\?7[lh]|\r", "", shown.decode())
    left_on_screen = re.sub(r"[^\n]*\n\033\[A\033\[K", "", text)
    assert re.search(STEP_LINE.format(1), text)
    assert re.findall(STEP_LINE.format(r"(\d)"), left_on_screen) == ["3"]
