"""`weft inspect`, `weft devices`, and what the built library is made of."""

import json
import re
import subprocess
from pathlib import Path

import onnx
import pytest
from onnx.helper import make_node

import networks
from command import BUILD, ROOT, command_line, weft
from networks import normal


def inspect(network, flags="", ranks=None):
    onnx.save(network.model, "model.onnx")
    return weft(f"inspect model.onnx {flags}", ranks).stdout


@pytest.mark.parametrize("ranks", [None, 2])
def test_inspect_json(ranks):
    found = json.loads(inspect(networks.normalized(), "--json --freeze s* --train shift", ranks))
    assert (found["model"], found["opset"]) == ("model.onnx", 17)
    assert found["producer"].startswith("tests")
    assert found["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", 4]}]
    assert found["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["batch", 3]}]
    assert {t["name"]: (t["shape"], t["elements"], t["use"]) for t in found["initializers"]} == {
        "w": ([4, 3], 12, "parameter"),
        "scale": ([3], 3, "frozen"),
        "shift": ([3], 3, "parameter"),
        "running_mean": ([3], 3, "statistic"),
        "running_var": ([3], 3, "statistic"),
    }
    assert found["parameters"] == 15
    operators = [(o["type"], o["count"], o["supported"]) for o in found["operators"]]
    assert operators == [("BatchNormalization", 1, True), ("MatMul", 1, True)]
    assert (found["runs"], found["problem"]) == (True, None)
    assert found["warnings"] == []


def test_inspect_text():
    lines = [" ".join(line.split()) for line in inspect(networks.perceptron()).splitlines()]
    expected = [
        "x float32 [batch, 4]",
        "hidden float32 [batch, 5]",
        "first.weight parameter float32 [5, 4] (by structure)",
        "Gemm 2",
        "parameters that train: 43",
        "weft can run this model",
    ]
    assert [line for line in lines if line in expected] == expected


def test_inspect_names_unsupported_operators_and_succeeds():
    found = json.loads(inspect(networks.unsupported(), "--json"))
    nodes = [o["first_node"] for o in found["operators"] if not o["supported"]]
    assert (sorted(nodes), found["runs"]) == (["/head/Mystery", "/head/NonZero"], False)
    text = inspect(networks.unsupported())
    assert "UNSUPPORTED, first at node /head/NonZero" in text
    assert f"weft cannot run this model: {found['problem']}" in text


@pytest.mark.parametrize(("sizes", "runs"), [("2,4", True), ("2,5", False)])
def test_inspect_tries_the_given_shape(sizes, runs):
    nodes = [make_node("MatMul", ["x", "w"], ["y"])]
    network = networks.assemble(nodes, ["width"], [3], {"w": normal(4, 3)})
    assert json.loads(inspect(network, f"--json --shape x={sizes}"))["runs"] is runs


def test_names_stay_text():
    name = 'a"\\\n\033[2J\u009b%s é'
    network = networks.assemble([make_node("Add", ["x", name], ["y"])], [2], [2], {name: normal(2)})
    assert json.loads(inspect(network, "--json"))["initializers"][0]["name"] == name
    assert 'a"\\??[2J??%s é' in inspect(network)


@pytest.mark.parametrize("ranks", [None, 2])
def test_devices(ranks):
    found, text = json.loads(weft("devices --json", ranks).stdout), weft("devices", ranks).stdout
    assert found["cpu"]["cores"] >= 1
    assert text.count(f"cores: {found['cpu']['cores']}\n") == 1
    on_cpu = [backend for backend in found["backends"] if backend["name"] != "cuda"]
    assert len(on_cpu) == 1 + any("libdnnl" in path.name for path in loaded_libraries())
    assert all(backend["description"] in text for backend in found["backends"])


def test_version():
    version = re.search(r"project\(weft VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert weft("--version", ranks=3).stdout == f"weft {version}\n"


def test_full_stdout_is_a_failure():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command_line("devices", None), stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert b"cannot write to stdout" in done.stderr


def test_library_exports_its_public_functions_and_nothing_else():
    headers = "".join(path.read_text() for path in (ROOT / "include/weft").glob("*.h"))
    declared = re.findall(r"^WEFT_API [^;]*?\b(weft_\w+)\(", headers, re.MULTILINE)
    listing = ["nm", "--dynamic", "--defined-only", BUILD / "lib/libweft.so"]
    exported = subprocess.check_output(listing, text=True).split()[2::3]
    assert sorted(exported) == sorted(declared)


def loaded_libraries():
    listing = subprocess.check_output(["ldd", BUILD / "bin/weft"], text=True)
    return {Path(path).resolve() for path in re.findall(r"=> (/.*) \(", listing)}


def test_one_openmp_runtime_is_loaded():
    runtimes = [path for path in loaded_libraries() if re.match(r"lib[gi]?omp", path.name)]
    assert len(runtimes) == 1, runtimes
