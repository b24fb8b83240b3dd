"""Each folder includes only what the architecture lets it use, and no includes form a circle."""

import graphlib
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
    "mpi": "comm/mpi/",
    "nccl": "comm/",
    "hdf5": "data/hdf5/module/",
    "cudnn": "devices/cuda/",
    "cublasLt": "devices/cuda/",
    "nvrtc": "devices/cuda/",
    "dnnl": "devices/onednn/",
    "oneapi": "devices/onednn/",
}
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


def includes_of(folder):
    return [
        (str(path.relative_to(ROOT)), header)
        for path in sorted((ROOT / folder).rglob("*.[ch]"))
        for header in INCLUDE.findall(path.read_text())
    ]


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


def find_circle(includes):
    """Modules that depend on each other, or None. x.c and x.h are one module."""
    modules = graphlib.TopologicalSorter()
    for pair in includes:
        source, header = (Path(path).with_suffix("") for path in pair)
        if source != header:
            modules.add(source, header)
    try:
        modules.prepare()
    except graphlib.CycleError as error:
        return [str(module) for module in error.args[1]]
    return None


@pytest.mark.parametrize("folder", USES)
def test_folder(folder):
    includes = includes_of(folder)
    assert includes
    assert [pair for pair in includes if not allowed(*pair)] == []
    assert find_circle(includes) is None


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("launch/main.c", "core/status.h"),
        ("launch/main.c", "trainer/job.h"),
        ("core/arena.c", "graph/graph.h"),
        ("core/arena.c", "../graph/graph.h"),
        ("comm/comm.c", "devices/kernel.h"),
        ("coordinator/dot.c", "comm/comm.h"),
        ("comm/comm.c", "mpi.h"),
        ("coordinator/dot.c", "mpi.h"),
        ("coordinator/dot.c", "onnx/model/model.h"),
        ("worker/worker.c", "coordinator/strategy.h"),
        ("worker/worker.c", "data/dataset.h"),
        ("checkpoint/read.c", "trainer/job.h"),
        ("devices/device.c", "oneapi/dnnl/dnnl.h"),
    ],
)
def test_the_rule_notices(source, header):
    assert not allowed(source, header)


def test_a_circle_through_a_source_file_is_found():
    chain = [("core/a.c", "core/a.h"), ("core/a.h", "core/b.h")]
    assert find_circle(chain) is None
    assert set(find_circle([*chain, ("core/b.c", "core/a.h")])) == {"core/a", "core/b"}
