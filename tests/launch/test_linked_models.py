"""Models whose files are links into a download cache, and links that lead elsewhere."""

import itertools
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import networks
from command import assert_refused, weft
from networks import normal

SNAPSHOT, BLOBS = "hub/models--a--b/snapshots/1/onnx", "hub/models--a--b/blobs"
MODEL, DATA = f"{SNAPSHOT}/m.onnx", f"{SNAPSHOT}/m.data"

# The links that lead to the model, and those that lead to its data; last is the file itself.
GOOD = {
    "blobs": ([MODEL, f"{BLOBS}/1"], [DATA, f"{BLOBS}/2"]),
    "shared blobs": (
        [MODEL, f"{BLOBS}/1", "hub/blobs/aa/aa1"],
        [DATA, f"{BLOBS}/2", "hub/blobs/bb/bb2"],
    ),
    "only the data is shared": ([MODEL, f"{BLOBS}/1"], [DATA, f"{BLOBS}/2", "hub/blobs/bb/bb2"]),
    "only the model is shared": ([MODEL, f"{BLOBS}/1", "hub/blobs/aa/aa1"], [DATA, f"{BLOBS}/2"]),
    "the user links the model": (["mine/net.onnx", MODEL, f"{BLOBS}/1"], [DATA, f"{BLOBS}/2"]),
    "the user links both": (
        ["mine/m.onnx", MODEL, f"{BLOBS}/1"],
        ["mine/m.data", DATA, f"{BLOBS}/2", "hub/blobs/bb/bb2"],
    ),
    "git-annex": (["r/x/m.onnx", "r/.git/objects/a/b/1"], ["r/x/m.data", "r/.git/objects/c/d/2"]),
}
BAD = {
    "a plain model": (["got/m.onnx"], ["got/m.data", "home/key"]),
    "a linked model": (["got/m.onnx", "got/sub/1"], ["got/m.data", "got/sub/2", "home/key"]),
    "out of the blobs": ([MODEL, f"{BLOBS}/1"], [DATA, f"{BLOBS}/2", "hub/token"]),
    "through the user's links": (
        ["mine/m.onnx", "home/got/m.onnx"],
        ["mine/m.data", "home/got/m.data", "home/keys/key"],
    ),
    "a folder of a like name": (["got/m.onnx"], ["got/m.data", "got2/key"]),
}


def arrange(model_links, data_links):
    model = networks.linear(normal(4, 3)).model
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    np.savez("data.npz", x=normal(2, 4))
    for file, links in [("m.onnx", model_links), ("m.data", data_links)]:
        paths = [Path(link) for link in links]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        for link, target in itertools.pairwise(paths):
            link.symlink_to(os.path.relpath(target, link.parent))
        Path(file).rename(paths[-1])
    return f"run {model_links[0]} --data data.npz --out y.npz"


@pytest.mark.parametrize("case", GOOD)
def test_a_cached_model_loads(case):
    weft(arrange(*GOOD[case]))
    np.testing.assert_allclose(np.load("y.npz")["y"], normal(2, 4) @ normal(4, 3), atol=1e-5)


@pytest.mark.parametrize("case", BAD)
def test_a_link_to_another_file_is_refused(case):
    assert_refused(arrange(*BAD[case]), ["inside the model's folder"])
