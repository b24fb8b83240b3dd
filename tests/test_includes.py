"""Each folder includes only what the architecture lets it use."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# A folder may also use whatever the folders in its row use, and the public headers in weft/.
# A path stands for that one header.
USES = {
    "core": [],
    "graph": ["core"],
    "ops": ["graph"],
    "proto": ["ops"],
    "onnx": ["proto"],
    "data": ["proto"],
    "devices": ["ops"],
    "comm": ["core", "devices/driver.h"],
    "coordinator": ["proto"],
    "worker": ["proto", "devices", "comm"],
    "checkpoint": ["worker"],
    "trainer": ["onnx", "data", "coordinator", "checkpoint"],
    "api": ["trainer"],
    "launch": [],
    "include": [],
}
# Libraries that one folder hides from the others.
CONFINED = {
    "mpi": "comm/",
    "cudnn": "devices/cuda/",
    "cublasLt": "devices/cuda/",
    "nvrtc": "devices/cuda/",
    "dnnl": "devices/onednn/",
    "oneapi": "devices/onednn/",
}
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


def usable(folder):
    return {folder}.union(*map(usable, USES.get(folder, [])))


def allowed(source, header):
    top = re.split(r"[/._]", header)[0]
    if ".." in header:
        return False
    if top in CONFINED:
        return source.startswith(CONFINED[top])
    if "/" in header and top in {*USES, "tests"}:
        return bool({top, header} & usable(source.split("/")[0]))
    return True


@pytest.mark.parametrize("folder", USES)
def test_folder(folder):
    includes = [
        (str(path.relative_to(ROOT)), header)
        for path in sorted((ROOT / folder).rglob("*.[ch]"))
        for header in INCLUDE.findall(path.read_text())
    ]
    assert includes
    assert [pair for pair in includes if not allowed(*pair)] == []


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("launch/main.c", "core/status.h"),
        ("launch/main.c", "trainer/job.h"),
        ("core/arena.c", "graph/graph.h"),
        ("core/arena.c", "../graph/graph.h"),
        ("comm/mpi.c", "devices/kernel.h"),
        ("coordinator/partition/place.c", "comm/comm.h"),
        ("coordinator/partition/place.c", "mpi.h"),
        ("worker/step.c", "coordinator/place.h"),
        ("devices/cpu/products/matmul.c", "oneapi/dnnl/dnnl.h"),
    ],
)
def test_the_rule_notices(source, header):
    assert not allowed(source, header)
