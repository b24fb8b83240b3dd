"""What a refusal advises for data that cannot be used as it is."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from command import assert_refused, message_of, weft
from networks import normal

TRAIN = "train model.onnx --loss cross-entropy --out out"
IDS = np.random.default_rng(0).integers(0, 9, (6, 5))


@pytest.fixture(autouse=True)
def language_model(in_own_folder):
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["logits"])],
        "g",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["n", 5])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["n", 5, 9])],
        [numpy_helper.from_array(normal(9, 9), "table")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "model.onnx")


@pytest.mark.parametrize(
    ("picture", "source", "words"),
    [
        ("pets/1.png", "pets", "is a folder of pictures"),
        ("pets/train/cat/1.JPEG", "input_ids=pets/", "is a folder of pictures"),
        ("pets/cat/1.jpg", "'pets/*'", "is a folder of pictures"),
        ("pets/1.jpg", "'pets/*.jpg'", "is a picture"),
    ],
)
def test_pictures(picture, source, words):
    Path(picture).parent.mkdir(parents=True)
    Path(picture).write_bytes(b"\xff\xd8\xff\xe0" + bytes(40))
    command = "--array input_ids=image --array label=class --out DIR"
    assert_refused(f"{TRAIN} --data {source}", [words, "weft prepare", command])


def test_a_folder_of_arrays():
    Path("parts").mkdir()
    np.save("parts/1.npy", IDS)
    np.save("parts/2.npy", IDS)
    assert_refused(f"{TRAIN} --data input_ids=parts", ["'input_ids=parts/*.npy'"])


@pytest.mark.parametrize(
    "others",
    [{"labels": IDS}, {"labels": np.where(IDS % 3, IDS, -100)}, {"targets": IDS.astype("i2")}, {}],
)
def test_targets_that_repeat_the_input_are_to_be_shifted(others):
    np.savez("data.npz", input_ids=IDS, **others)
    message = message_of(weft(f"{TRAIN} --data data.npz", status=2))
    assert "rename" not in message
    name, recipe = re.search(r'array "(\w+)" as ids, and save label = (.*)', message).groups()
    assert name == next(iter(others), "input_ids")
    ids = np.load("data.npz")[name]
    label = eval(recipe, {"numpy": np, "ids": ids})
    assert label.tolist() == [[*row[1:], -100] for row in ids.tolist()]
    np.savez("data.npz", input_ids=IDS, label=label)
    weft(f"{TRAIN} --data data.npz")


def test_no_spelling_of_the_sources_leads_to_unshifted_targets():
    np.savez("data.npz", input_ids=IDS, labels=IDS)
    np.save("ids.npy", IDS)
    assert_refused(f"{TRAIN} --data input_ids=ids.npy --data labels=ids.npy", ["does not shift"])
    assert_refused(f"{TRAIN} --data data.npz --rename labels=label", ["does not shift"])
    done = weft(f"{TRAIN} --data input_ids=ids.npy --data label=data.npz", status=2)
    assert message_of(done).endswith('none is "label"; give the file without "label="')


def test_other_labels_are_to_be_renamed():
    np.savez("data.npz", input_ids=IDS, labels=np.roll(IDS, -1, 1))
    assert_refused(
        f"{TRAIN} --data data.npz", ['did you mean "label" for "labels"', "--rename labels=label"]
    )
