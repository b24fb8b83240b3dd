"""Training with the CUDA back end, against the CPU: on a GPU if TEST_ON_GPU is set, and otherwise
on the stand-in, which compiles every fused kernel under the real NVRTC."""

import json
import math
import os
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import networks
import test_large_graphs
import test_ragged
import test_tables
from command import BUILD, assert_refused, message_of, save_inputs, train, weft
from networks import classes, normal
from reference import assert_close, assert_same_weights

ON_GPU = "TEST_ON_GPU" in os.environ
STAND_IN = BUILD / "tests/cuda/libcuda_stand_in.so"
MODULE = BUILD / "lib/libweft-cuda.so"

pytestmark = pytest.mark.skipif(not (ON_GPU or STAND_IN.exists()), reason="built without CUDA")
on_gpu = pytest.mark.skipif(not ON_GPU, reason="too slow on the stand-in")
on_stand_in = pytest.mark.skipif(ON_GPU, reason="it sets up the stand-in")

SGD = "--optimizer sgd --momentum 0.9 --lr 0.01"
LABELS = np.arange(16) % 10
IDS = np.random.default_rng(0).zipf(1.3, (16, 8)) % 50
WORKLOADS = {
    "mlp": ({"image": normal(16, 1, 28, 28), "label": LABELS}, "--optimizer adam --eps 0.01"),
    "cnn": ({"image": normal(16, 1, 28, 28), "label": LABELS}, SGD),
    "resnet18": ({"image": normal(16, 3, 32, 32), "label": LABELS}, "--optimizer sgd --lr 1e-5"),
    "gpt": ({"tokens": IDS, "label": np.where(IDS < 40, IDS, -100)}, f"{SGD} --clip-norm 1"),
    "dlrm": (
        {"dense": normal(16, 13), "ids": IDS, "label": np.float32(LABELS < 3)},
        "--optimizer adagrad --eps 0.01 --loss bce",
    ),
}


@pytest.fixture(autouse=True)
def choose_module(monkeypatch):
    if not ON_GPU:
        monkeypatch.setenv("WEFT_CUDA_MODULE", str(STAND_IN))
        monkeypatch.setenv("STAND_IN_REPORT", "1")


def workload(name):
    """The benchmark's tiny model of that name, its data, and flags for four steps."""
    model = onnx.load(Path(__file__).parent / f"workloads/{name}.onnx")
    for seed, tensor in enumerate(model.graph.initializer):
        if not tensor.raw_data and tensor.data_type == onnx.TensorProto.FLOAT:
            scale = math.prod(tensor.dims[1:]) ** -0.5
            tensor.raw_data = (normal(*tensor.dims, seed=seed) * np.float32(scale)).tobytes()
    data, flags = WORKLOADS[name]
    return SimpleNamespace(model=model), data, f"--loss cross-entropy --batch 8 --steps 4 {flags}"


def counted(run, what):
    return int(re.search(rf"stand-in: .*\b{what}=(\d+)", run.done.stderr)[1])


def train_as_on_cpu(network, data, flags, ranks=None, spread=""):
    expected = train(network, data, f"{flags} --device cpu")
    run = train(network, data, f"{flags} --device cuda {spread}", ranks)
    assert_close(run.column("loss"), expected.column("loss"), "losses")
    assert_same_weights(run.weights, expected.weights)
    return run


def slow(*values):
    return pytest.param(*values, marks=on_gpu)


@pytest.mark.parametrize("name", ["mlp", "cnn", "gpt", "dlrm", slow("resnet18")])
def test_workload(name):
    run = train_as_on_cpu(*workload(name))
    if not ON_GPU:
        assert min(counted(run, what) for what in ("chains", "products", "replays")) > 0


@on_stand_in
def test_fused_kernels_of_resnet_compile(monkeypatch):
    """Those of the other workloads also run, above."""
    monkeypatch.setenv("STAND_IN_IDLE", "1")
    network, data, flags = workload("resnet18")
    assert counted(train(network, data, f"{flags} --device cuda"), "compiled") > 0


def images():
    data = {**classes(20), "x": normal(20, 2, 6, 6)}
    return networks.convolutional(), data, f"--loss cross-entropy --batch 5 {SGD}"


@pytest.mark.parametrize("name", [None, "gpt", *map(slow, ["mlp", "cnn", "resnet18", "dlrm"])])
def test_bf16_is_near_f32_and_keeps_f32_weights(name):
    network, data, flags = workload(name) if name else images()
    exact = train(network, data, f"{flags} --device cpu")
    run = train(network, data, f"{flags} --device cuda --precision bf16")
    np.testing.assert_allclose(run.column("loss"), exact.column("loss"), rtol=0.05)
    assert run.column("loss") != exact.column("loss")
    largest = max(run.weights.values(), key=np.size)
    assert largest.dtype == np.float32
    assert np.mean(largest.view(np.uint32) & 0xFFFF != 0) > 0.9


@pytest.mark.parametrize("ranks", [2, slow(None), slow(3)])
def test_bags(ranks):
    flags = "--loss mse --optimizer adagrad --lr 0.1 --eps 0.1 --batch 4 --steps 3"
    spread = f"--parallel data={ranks or 1}"
    train_as_on_cpu(test_ragged.bags("default"), test_ragged.DATA, flags, ranks, spread)


@on_gpu
@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("name", WORKLOADS)
def test_ranks(name, ranks):
    """Through NCCL if there are as many GPUs, and otherwise through the host."""
    train_as_on_cpu(*workload(name), ranks, f"--parallel data={ranks}")


@pytest.mark.parametrize(
    ("name", "spread"),
    [
        ("gpt", "--parallel tensor=2"),
        slow("gpt", "--parallel pipeline=2 --micro-batches 2"),
        slow("dlrm", "--parallel data=2 --shard all"),
    ],
)
def test_partitioned(name, spread):
    train_as_on_cpu(*workload(name), 2, spread)


@on_gpu
@pytest.mark.parametrize("name", WORKLOADS)
def test_every_run_gives_the_same_bits(name):
    network, data, flags = workload(name)
    first, second = (train(network, data, f"{flags} --device cuda").weights for _ in range(2))
    assert all(np.array_equal(first[key], second[key]) for key in first)


def test_bad_id_names_its_step_and_node():
    save_inputs(test_tables.lookup(5, ids=1), test_tables.targets([[0]] * 15 + [[5]]))
    flags = "--loss mse --batch 4 --no-shuffle --device cuda"
    done = weft(f"train model.onnx --data data.npz --out run {flags}", status=1)
    assert re.search("step 4: .*/embed/Gather.*id 5 .*height 5", message_of(done))


@pytest.mark.parametrize(("operator", "width"), [("Sum", 2), ("Concat", 1200)])
def test_a_node_joins_600_branches(operator, width):
    data = {"x": normal(4, 3), "label": normal(4, width)}
    train_as_on_cpu(test_large_graphs.branching(operator), data, f"--loss mse {SGD}")


def test_devices_lists_the_gpu():
    found = json.loads(weft("devices --json").stdout)
    assert found["gpu_problem"] is None
    assert re.match(r"CUDA .*cuBLAS .*cuDNN 9\.", found["backends"][-1]["description"])
    assert f"gpu 0: {found['gpus'][0]['name']}, " in weft("devices").stdout


@pytest.mark.skipif(ON_GPU or not MODULE.exists(), reason="it needs the module and no GPU")
def test_host_without_a_gpu(monkeypatch):
    monkeypatch.delenv("WEFT_CUDA_MODULE")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    reason = json.loads(weft("devices --json").stdout)["gpu_problem"]
    assert re.search("no NVIDIA driver|cudaGetDeviceCount", reason)
    network, data, flags = images()
    assert "cuda kernels" not in train(network, data, f"{flags} --device auto").done.stderr
    assert_refused(f"train model.onnx --data data.npz --out run {flags} --device cuda", [reason])
