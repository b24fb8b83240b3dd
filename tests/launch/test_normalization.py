"""A saved model remembers its --normalize, and numbers are written alike in every locale."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from command import LIBRARY, assert_refused, client_environment, save_inputs, train, weft
from networks import normal
from reference import assert_close
from written import network

W = {"w": normal(3, 3)}
DATA = {"x": np.arange(18, dtype=np.uint8).reshape(6, 3), "label": normal(6, 3)}
STILL = "--loss mse --lr 0"


def linear():
    return network("(float[N, 3] x) => (float[N, 3] y)", "y = MatMul(x, w)", W)


def fed(mean, deviation):
    return (DATA["x"] - mean) / deviation @ W["w"]


def output_of(path, flags="", ranks=None):
    weft(f"run {path} --data data.npz --out y.npz {flags}", ranks)
    return np.load("y.npz")["y"]


def metadata_of(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


def test_every_saved_model_has_the_record_beside_the_users_own():
    net = linear()
    net.model.metadata_props.add(key="author", value="me")
    flags = "--normalize x=8.5,4 --normalize label=1,2 --val-data data.npz --keep-best"
    folder = train(net, DATA, f"{STILL} {flags}").folder
    weft(f"export model.onnx --checkpoint {folder} --out exported.onnx")
    expected = {"author": "me", "weft.normalize.v1.x": "8.5,4", "weft.normalize.v1.label": "1,2"}
    for path in (folder / "model.onnx", folder / "best.onnx", "exported.onnx"):
        assert metadata_of(path) == expected
    assert "the output is in normalized units" in weft("inspect exported.onnx").stdout
    assert_close(output_of("exported.onnx"), fed(8.5, 4))


def test_an_export_takes_the_last_of_two_flags_in_a_checkpoint_of_version_1():
    """That run had --normalize x=1,2 --normalize x=3,4."""
    shutil.copytree(Path(__file__).parent / "checkpoint_1", ".", dirs_exist_ok=True)
    weft("export model.onnx --checkpoint normalized_twice --out exported.onnx")
    assert metadata_of("exported.onnx") == {"weft.normalize.v1.x": "3,4"}


def test_the_record_applies_once_unless_a_flag_replaces_it():
    saved = train(linear(), DATA, f"{STILL} --normalize x=8.5,4").folder / "model.onnx"
    assert_close(output_of(saved, "--batch 4", ranks=2), fed(8.5, 4))
    assert_close(output_of(saved, "--normalize x=8.5,4"), fed(8.5, 4))
    assert_close(output_of(saved, "--normalize x=1,2"), fed(1.0, 2))
    assert_close(output_of(saved, "--normalize x=0,1"), fed(0.0, 1))


def test_further_training_applies_the_record_and_keeps_it():
    net = linear()
    first = train(net, DATA, f"{STILL} --normalize x=8.5,4 --normalize label=1,2")
    net.model = onnx.load(first.folder / "model.onnx")
    second = train(net, DATA, STILL)
    assert_close(second.column("loss"), [np.mean((fed(8.5, 4) - (DATA["label"] - 1) / 2) ** 2)])
    assert metadata_of(second.folder / "model.onnx") == metadata_of("model.onnx")
    assert metadata_of(
        train(net, DATA, f"{STILL} --normalize label=0,1").folder / "model.onnx"
    ) == {"weft.normalize.v1.x": "8.5,4"}


@pytest.mark.parametrize(
    ("key", "value", "flags", "naming"),
    [
        ("other", "", "--normalize x=1,2 --normalize x=1,2", 'twice for "x"'),
        ("weft.normalize.v2.x", "1,2", "", "this version of weft"),
        ("weft.normalize.v1.x", "1,0", "", "positive STD"),
        ("weft.normalize.v1.image", "1,2", "", "no such input"),
    ],
)
def test_what_cannot_be_applied_is_refused(key, value, flags, naming):
    net = linear()
    net.model.metadata_props.add(key=key, value=value)
    save_inputs(net, DATA)
    assert_refused(f"run model.onnx --data data.npz --out y.npz {flags}", [naming])
    if "image" in key:
        flags = "--normalize image=0,1 --normalize x=1,2"
        assert_close(output_of("model.onnx", flags), fed(1.0, 2))


def make_locale_with_a_decimal_comma():
    characters = "".join(f"<U{code:04X}> \\x{code:02x}\n" for code in range(128))
    Path("ascii").write_text(f"<code_set_name> ASCII\nCHARMAP\n{characters}END CHARMAP\n")
    numbers = 'decimal_point "<U002C>"\nthousands_sep ""\ngrouping -1'
    Path("source").write_text(f"LC_NUMERIC\n{numbers}\nEND LC_NUMERIC\n")
    # Its status is 1, for the categories that are left out.
    subprocess.run(["localedef", "-c", "-f", "./ascii", "-i", "./source", "./comma"], check=False)


@pytest.mark.skipif(not shutil.which("localedef"), reason="there is no localedef")
def test_the_library_under_a_decimal_comma():
    make_locale_with_a_decimal_comma()
    body = "y = MatMul(x, w)  noise = RandomNormalLike(x)"
    save_inputs(network("(float[N, 3] x) => (float[N, 3] y, float[N, 3] noise)", body, W), DATA)
    client = [sys.executable, Path(__file__).with_name("comma_client.py"), LIBRARY]
    environment = client_environment() | {"LOCPATH": str(Path.cwd())}
    subprocess.run(client, env=environment, check=True, timeout=60)

    loss = json.loads(Path("out/metrics.jsonl").read_text().splitlines()[0])["loss"]
    assert_close(loss, np.mean((fed(8.5, 2.5) - DATA["label"]) ** 2))
    assert "0,999" not in Path("out/report.html").read_text()
    assert metadata_of("again.onnx") == {"weft.normalize.v1.x": "8.5,2.5"}
    first, second = np.load("first.npz"), np.load("second.npz")
    assert_close(first["y"], output_of("out/model.onnx", "--normalize x=8.5,2.5"))
    assert not np.isin(first["noise"], second["noise"]).any()
    flags = "--loss mse --normalize x=8.5,2.5 --resume --epochs 2"
    assert "since that" not in weft(f"train model.onnx --data data.npz --out out {flags}").stderr
