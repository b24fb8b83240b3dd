"""A GPU's padded products, fused cross-entropy and epilogues, against float32 on the CPU."""

import re

import numpy as np
import pytest

from backends import flags_for
from command import message_of, save_inputs, train, weft
from networks import normal
from test_cuda import ON_GPU, on_stand_in, slow
from written import ints, network

WORDS, PADDED, LENGTH = 523, 576, 4
SGD = "--optimizer sgd --lr 1 --steps 2 --no-shuffle"
BODY = """
    embedded = Gather(table, x)
    product = MatMul(embedded, w)
    sum = Add(product, b)
    hidden = Gelu<approximate = "tanh">(sum)
    turned = Transpose(table)
    scores = MatMul(hidden, turned)
    logits = Add(scores, offsets)
"""
# Its gradient depends on the losses, so it cannot be computed along with them.
SQUARED_LOSS = f"""{ints("rows", -1, WORDS)}{ints("flat", -1)}
    matrix = Reshape(logits, rows)
    labels = Reshape(target, flat)
    losses = SoftmaxCrossEntropyLoss<reduction = "none", ignore_index = -100>(matrix, labels)
    squares = Mul(losses, losses)
    loss = ReduceMean<keepdims = 0>(squares)
"""


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setenv("STAND_IN_LIST", "1")
    return flags_for("cuda", monkeypatch)


def language_model(width=16, own_loss=False):
    """Its table is tied to its last layer, and has an odd height."""
    weights = {
        "table": normal(WORDS, width) / 2,
        "w": normal(width, width, seed=1) / np.float32(width**0.5),
        "b": normal(width, seed=2) / 4,
        "offsets": normal(WORDS, seed=3) - 8,  # so that a class of padding would win
    }
    ids = f"int64[N, {LENGTH}]"
    if own_loss:
        signature = f"({ids} x, {ids} target) => (float loss)"
        return network(signature, BODY + SQUARED_LOSS, weights, opset=20)
    return network(f"({ids} x) => (float[N, {LENGTH}, {WORDS}] logits)", BODY, weights, opset=20)


def text(samples=16):
    ids = np.random.default_rng(0).integers(0, WORDS, (2, samples, LENGTH))
    ids[1, 0, :2] = -100, WORDS - 1
    return {"x": ids[0], "label": ids[1]}


def train_near_cpu(net, data, flags, gpu, ranks=None, tolerance=0.03):
    expected = train(net, data, f"{flags} --device cpu")
    run = train(net, data, f"{flags} {gpu}", ranks)
    np.testing.assert_allclose(run.column("loss"), expected.column("loss"), rtol=tolerance / 5)
    for name, start in net.weights.items():
        assert run.weights[name].shape == start.shape
        error = np.linalg.norm(run.weights[name] - expected.weights[name])
        assert error < tolerance * np.linalg.norm(expected.weights[name] - start), name
    return run


def launches(run, op):
    return re.findall(rf"^launch\t\w+\t{op}\t.*", run.done.stdout, re.MULTILINE)


def assert_logits_are_padded_and_not_copied(run, rows, passes=1):
    if ON_GPU:
        return
    losses = launches(run, "fused_cross_entropy")
    assert len(losses) == passes
    assert all(f"[{rows},{PADDED}]" in line for line in losses)
    assert f"[{rows},{WORDS}]" not in run.done.stdout


def test_odd_vocabulary(cuda):
    flags = f"--loss cross-entropy --batch 8 {SGD}"
    run = train_near_cpu(language_model(), text(), flags, f"{cuda} --precision bf16")
    assert_logits_are_padded_and_not_copied(run, 32)
    if not ON_GPU:
        assert len(launches(run, "matmul_gelu")) == 1
        assert not launches(run, "pad")
        assert all("cublasLtMatmul" in line for line in launches(run, r"matmul\w*"))


@pytest.mark.parametrize(
    "spread",
    ["data=2 --shard all", "pipeline=2 --micro-batches 2", slow("data=2"), slow("tensor=2")],
)
def test_odd_vocabulary_on_ranks(cuda, spread, monkeypatch):
    """The last batch has one sample, so a rank may have none."""
    monkeypatch.delenv("STAND_IN_LIST")
    gpu = f"{cuda} --precision bf16 --parallel {spread}"
    train_near_cpu(language_model(), text(9), f"--loss cross-entropy --batch 8 {SGD}", gpu, 2)


def test_a_gradient_that_depends_on_the_losses(cuda):
    data = text()
    data["target"] = data.pop("label")
    flags = "--loss output:loss --batch 8 --optimizer sgd --lr 0.05 --steps 2 --no-shuffle"
    run = train_near_cpu(language_model(own_loss=True), data, flags, f"{cuda} --precision bf16")
    assert_logits_are_padded_and_not_copied(run, 32, passes=2)


def test_tf32_pads_a_product_that_is_worth_a_copy_of_its_weight(cuda):
    flags = "--loss cross-entropy --batch 1024 --optimizer sgd --lr 1 --steps 1"
    gpu = f"{cuda} --precision tf32"
    run = train_near_cpu(language_model(256), text(1024), flags, gpu, tolerance=0.005)
    assert_logits_are_padded_and_not_copied(run, 4096)


def test_a_layer_that_is_odd_on_both_sides(cuda):
    """Its factors are padded by copies, and so are those of its gradients."""
    size, shape = 1021, "float[N, 1021]"
    weights = {"v": 1 + normal(size) / 4, "w": normal(size, size) / 32, "b": normal(size, seed=1)}
    body = "scaled = Mul(x, v)  product = MatMul(scaled, w)  y = Add(product, b)"
    net = network(f"({shape} x) => ({shape} y)", body, weights)
    data = {"x": normal(2048, size), "label": normal(2048, size, seed=1)}
    flags = "--loss mse --batch 2048 --optimizer sgd --lr 10 --steps 1"
    run = train_near_cpu(net, data, flags, f"{cuda} --precision bf16")
    if not ON_GPU:
        products = [line for line in launches(run, "matmul") if "cublasLtMatmul" in line]
        assert len(products) == 3
        assert not any(re.search(rf"\b{size}[,\]]", line) for line in products)


def test_concatenated_features_are_padded_as_they_are_joined(cuda):
    weights = {"v": 1 + normal(63) / 4, "w": normal(189, 512) / 16}
    body = "u = Mul(x, v)  t = Tanh(u)  joined = Concat<axis = 1>(u, x, t)  y = MatMul(joined, w)"
    net = network("(float[N, 63] x) => (float[N, 512] y)", body, weights)
    data = {"x": normal(2048, 63), "label": normal(2048, 512, seed=1)}
    flags = "--loss mse --batch 2048 --optimizer sgd --lr 10 --steps 1"
    run = train_near_cpu(net, data, flags, f"{cuda} --precision bf16")
    if not ON_GPU:
        assert all("[2048,192]" in line for line in launches(run, "matmul")[:2])
        assert not any("[2048,189]" in line for line in launches(run, "(?:concat|pad|cast)"))


@on_stand_in
@pytest.mark.parametrize("declined", ["gelu", "bias"])
def test_without_epilogues(cuda, declined, monkeypatch):
    monkeypatch.setenv("STAND_IN_DECLINES", declined)
    flags = f"--loss cross-entropy --batch 8 {SGD}"
    run = train_near_cpu(language_model(), text(), flags, f"{cuda} --precision bf16")
    assert launches(run, "matmul")
    assert not launches(run, "matmul_gelu")


def test_outputs_have_no_padding(cuda):
    save_inputs(language_model(), {"x": text()["x"]})
    weft("run model.onnx --data data.npz --out exact.npz --device cpu")
    weft(f"run model.onnx --data data.npz --out y.npz {cuda} --precision bf16")
    np.testing.assert_allclose(np.load("y.npz")["logits"], np.load("exact.npz")["logits"], atol=0.1)


def test_a_label_in_the_padding_is_bad(cuda):
    data = text()
    data["target"] = data.pop("label")
    data["target"][3, 1] = WORDS
    save_inputs(language_model(own_loss=True), data)
    flags = f"--loss output:loss --batch 8 {SGD} {cuda} --precision bf16"
    done = weft(f"train model.onnx --data data.npz --out run {flags}", status=1)
    assert re.search("step 1: .*label is 523, but the classes are 0 to 522", message_of(done))
