"""Data as users save it gives the clean file's result, or a message with the cause and the fix."""

import json
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import networks
import reference
from command import Run, assert_refused, message_of, save_inputs, train, weft
from networks import normal
from reference import SGD_FLAGS, assert_close, assert_trained_as, batches

FLAGS = f"--loss cross-entropy {SGD_FLAGS} --batch 4 --no-shuffle"
TRAIN = f"train model.onnx {FLAGS} --out out"
STEPS = batches(range(9), 4)
# Small whole numbers, which every dtype holds.
X = np.random.default_rng(0).integers(0, 3, (9, 4)).astype(np.float32)
LABEL = np.array([0, 2, 1, 1, 0, 2, 2, 0, 1])
LFS_POINTER = f"version https://git-lfs.example/spec/v1\noid sha256:{'0' * 64}\nsize 4096\n"


def npz(save=np.savez, path="data.npz", **changed):
    save(path, **{"x": X, "label": LABEL, **changed})
    return f"--data '{path}'"


def safetensors():
    header = {
        "__metadata__": {"format": "pt"},
        "label": {"dtype": "I64", "shape": [9], "data_offsets": [0, 72]},
        "x": {"dtype": "F32", "shape": [9, 4], "data_offsets": [72, 216]},
    }
    text = json.dumps(header).encode()
    whole = struct.pack("<Q", len(text)) + text + LABEL.tobytes() + X.tobytes()
    Path("data.safetensors").write_bytes(whole)
    return "--data data.safetensors"


def onnx_tensors():
    """As raw bytes, and in the typed fields."""
    onnx.save_tensor(numpy_helper.from_array(X[:5], "any name"), "raw.pb")
    onnx.save_tensor(helper.make_tensor("", onnx.TensorProto.FLOAT16, [4, 4], X[5:]), "half.pb")
    onnx.save_tensor(helper.make_tensor("", onnx.TensorProto.INT64, [9], LABEL), "label.pb")
    return "--data x=raw.pb --data x=half.pb --data label=label.pb"


def shards():
    for i in range(9):
        np.savez(f"part {5 * i}", x=X[i : i + 1], label=LABEL[i : i + 1])
    return "--data 'part *.npz'"


def expanded_by_the_shell():
    shards()
    return "--data " + " ".join(f"'part {5 * i}.npz'" for i in range(9))


def npy():
    np.save("x", X)
    np.save("label", LABEL)
    return "--data x=x.npy --data label=label.npy"


FORMS = {
    "npy": npy,
    "safetensors": safetensors,
    "ONNX tensors": onnx_tensors,
    "many files": shards,
    "many files after one flag": expanded_by_the_shell,
    "compressed": lambda: npz(np.savez_compressed),
    "Fortran order": lambda: npz(x=np.asfortranarray(X)),
    "big-endian": lambda: npz(x=X.astype(">f4"), label=LABEL.astype(">i8")),
    "float64, float labels": lambda: npz(x=X.astype(float), label=LABEL.astype(float)),
    "float16, int32 labels": lambda: npz(x=X.astype(np.float16), label=LABEL.astype(np.int32)),
    "uint8, a column of labels": lambda: npz(x=X.astype(np.uint8), label=LABEL[:, None]),
    "one-hot": lambda: npz(label=np.eye(3, dtype=np.int64)[LABEL]),
    "extra arrays": lambda: npz(mean=0.5, names=["a", "b"], notes={"a": 1}, ids=np.arange(5)),
    "spaces and accents": lambda: npz(path="mes données (été) [1].npz"),
}


@pytest.mark.parametrize("form", FORMS)
def test_form_gives_the_clean_result(form):
    network = networks.perceptron()
    onnx.save(network.model, "model.onnx")
    run = Run(Path("out"), weft(f"{TRAIN} {FORMS[form]()}"))
    assert_trained_as(run, reference.train(network, {"x": X, "label": LABEL}, STEPS))


def test_a_scalar_feeds_every_batch():
    network, data = networks.linear(normal(4, 3)), {"x": X, "label": LABEL}
    graph = network.model.graph
    graph.node[0].input[0] = "scaled"
    graph.node.insert(0, helper.make_node("Mul", ["x", "gain"], ["scaled"]))
    graph.input.append(helper.make_tensor_value_info("gain", onnx.TensorProto.FLOAT, []))
    run = train(network, {**data, "gain": 0.5}, FLAGS)
    assert_trained_as(run, reference.train(network, {**data, "x": X / 2}, STEPS))


def written(path, contents):
    Path(path).write_bytes(contents)
    return f"--data {path}"


def torch_file():
    with zipfile.ZipFile("data.pt", "w") as archive:
        archive.writestr("data/data.pkl", pickle.dumps({}, 2))
    return "--data data.pt"


def misspelt():
    np.savez("data.npz", x=X, Labels=LABEL)
    return "--data data.npz"


def overlarge():
    """The directory says that each of the three files inflates to 8 GiB."""
    for i in range(3):
        with zipfile.ZipFile(f"big{i}.npz", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("x.npy", "")
            archive.getinfo("x.npy").file_size = 8 << 30
    return "--data 'big?.npz'"


MISTAKES = {
    "unequal lengths": (lambda: npz(label=LABEL[:8]), ["8 rows", "has 9", "for each sample"]),
    "no rows": (lambda: npz(x=X[:0], label=LABEL[:0]), ["no rows", "axis 0"]),
    "NaN": (lambda: npz(x=np.where(X == 2, np.nan, X)), ["nan at row 0", "drop the row"]),
    "classes from 1": (lambda: npz(label=LABEL + 1), ["holds 3", "count them from 0"]),
    "a label of -1": (lambda: npz(label=LABEL - 1), ["holds -1", "use -100"]),
    "a label of NaN": (lambda: npz(label=LABEL * np.nan), ["nan at row 0", "drop the row"]),
    "real targets": (lambda: npz(label=LABEL + 0.5), ["classes 0 to 2", "--loss mse"]),
    "objects": (lambda: npz(x=X.astype(object)), ['"x"', "pickle", "astype"]),
    "pickle": (lambda: written("a.pkl", pickle.dumps(X)), ["a.pkl", "pickle", "numpy.savez"]),
    "CSV": (lambda: written("a.csv", b"\xef\xbb\xbf,a;b\r\n0,1\r\n"), ["CSV", "weft prepare"]),
    "torch.save": (torch_file, ["data.pt", "PyTorch", "numpy.savez"]),
    "Git LFS": (lambda: written("a.npz", LFS_POINTER.encode()), ["a.npz", "git lfs pull"]),
    "too large": (overlarge, ["big2.npz", "limit of 16 GiB", "numpy.savez"]),
    "no probabilities": (lambda: npz(label=2 * np.eye(3)[LABEL]), ["2 at row 0", "from 0 to 1"]),
    "one-hot of 4": (lambda: npz(label=np.eye(4)[LABEL]), ["[4, 4]", "[4, 3]", "probabilities"]),
    "name in a file": (misspelt, ['did you mean "label" for "Labels"']),
    "name of a file": (lambda: f"{npy()} --data X=x.npy", ['"X" (did you mean "x"?)']),
    "--normalize": (lambda: f"{npz()} --normalize X=0,1", ['did you mean "x"']),
    "--output": (lambda: f"{npz()} --output hiden", ['did you mean "hidden"']),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistake_is_named_with_its_fix(mistake):
    onnx.save(networks.perceptron().model, "model.onnx")
    make, naming = MISTAKES[mistake]
    assert_refused(f"{TRAIN} {make()}", naming)


@pytest.mark.parametrize(
    ("shape", "fix"),
    [([9, 6, 6, 2], ["channels", "moveaxis(x, -1, 1)"]), ([2, 6, 6], ["one sample", "x[None]"])],
)
def test_axes_in_the_wrong_place(shape, fix):
    save_inputs(networks.convolutional(), {"x": normal(*shape), "label": LABEL[: shape[0]]})
    assert_refused(f"{TRAIN} --data data.npz", [str(shape), "[?, 2, 6, 6]", *fix])


@pytest.mark.parametrize("path", ["model.onnx", "weights"])
def test_git_lfs_pointer_for_a_model(path):
    model = networks.perceptron().model
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    Path(path).write_text(LFS_POINTER)  # long enough to pass for the first weight
    assert_refused(f"{TRAIN} {npz()}", [path, "git lfs pull"])


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@pytest.mark.parametrize(
    ("leading", "axis", "ranks", "flags"),
    [((), 1, 3, ""), ((3,), 1, None, "--micro-batches 2 --class-axis 1"), ((3,), 2, None, "")],
)
def test_labels_may_be_probabilities(leading, axis, ranks, flags, monkeypatch):
    """With logits of [N, 3, 3], the classes are the layer's units unless a flag differs."""

    def loss(y, label):
        return -(label * np.log(softmax(y, axis))).sum(axis).mean()

    monkeypatch.setitem(reference.LOSSES, "soft", loss)
    network = networks.linear(normal(4, 3), leading)
    data = {"x": normal(9, *leading, 4), "label": softmax(normal(9, *leading, 3), axis)}
    data["label"][5] = 0  # has no loss, but counts
    run = train(network, data, f"{FLAGS} {flags} --val-data data.npz", ranks)
    expected = reference.train(network, data, STEPS, "soft")
    assert_trained_as(run, expected)
    y = network.forward(expected.weights[-1], data["x"], None)
    assert_close(run.column("val_loss"), [loss(y, data["label"])])
    right = y.argmax(axis) == data["label"].argmax(axis)
    assert_close(run.column("val_accuracy"), [right.mean()])


def test_the_labels_values_do_not_choose_the_class_axis():
    network = networks.linear(normal(4, 3), [2])
    data = {"x": normal(9, 2, 4), "label": softmax(normal(9, 2, 3), 1)}
    run = train(network, data, "--loss cross-entropy")
    y = network.forward(network.weights, data["x"], None)
    assert_close(run.column("loss"), [-(data["label"] * np.log(softmax(y, 2))).sum(2).mean()])


def sparse_file(path, dtype, shape):
    return np.lib.format.open_memmap(path, "w+", dtype, shape)


def test_data_larger_than_memory_trains_and_is_checked_by_the_batch():
    """A terabyte of zeros, in sparse files."""
    onnx.save(networks.linear(normal(256, 3)).model, "model.onnx")
    x = sparse_file("x.npy", np.float32, (1 << 30, 256))
    sparse_file("label.npy", np.uint8, (1 << 30,))
    x[5, 0] = np.nan
    x.flush()
    line = "train model.onnx --data x=x.npy --data label=label.npy --loss cross-entropy --batch 4"
    try:
        run = Run(Path("out"), weft(f"{line} --steps 3 --out out"))
        stopped = weft(f"{line} --no-shuffle --out other", status=1)
    finally:
        Path("x.npy").unlink()  # lest anything copy it
    assert_close(run.column("loss"), [np.log(3)] * 3)
    assert 'step 2: x.npy: "x" holds nan at row 5' in message_of(stopped)
