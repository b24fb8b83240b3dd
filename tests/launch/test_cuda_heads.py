"""What surrounds attention, as exporters write it, leaves a GPU no copies of the heads to make and
no mask of queries by keys. The CPU in float32 gives the expected numbers."""

import numpy as np
import pytest

from command import train
from networks import normal
from test_cuda import choose_module, on_stand_in, pytestmark  # noqa: F401
from written import ints, network

LENGTH, WIDTH = 66, 16  # the masks are too large to be folded
ONE_STEP = "--loss mse --optimizer sgd --lr 1 --steps 1"
ROUNDED = "--device cuda --precision bf16"


def rotated(x):
    return f"""
        {x}_first = Slice({x}, zero, half, last)
        {x}_second = Slice({x}, half, whole, last)
        {x}_negated = Neg({x}_second)
        {x}_turned = Concat<axis = -1>({x}_negated, {x}_first)
        {x}_cos = Mul({x}, cos)
        {x}_sin = Mul({x}_turned, sin)
        {x}_rotated = Add({x}_cos, {x}_sin)"""


def repeated(x, name):
    return f"""
        {name}_single = Unsqueeze({x}, two)
        {name}_twice = Expand({name}_single, twice)
        {name} = Reshape({name}_twice, four_heads)"""


def llama():
    """Makes q, k and v: four heads share two of keys, and both are rotated."""
    body = ints("zero", 0) + ints("half", WIDTH // 2) + ints("whole", WIDTH) + ints("last", -1)
    body += ints("two", 2) + ints("twice", 2, 1, 1) + ints("four_heads", 0, 4, LENGTH, WIDTH)
    body += ints("by_head", 0, 0, -1, WIDTH) + ints("column", LENGTH, 1)
    body += f"""
        rates = Constant<value_floats: floats = {[0.5 ** (i % 8) for i in range(WIDTH)]}>()
        counted = Cast<to = 1>(positions)
        times = Reshape(counted, column)
        angles = Mul(times, rates)
        cos = Cos(angles)
        sin = Sin(angles)"""
    for x in "qkv":
        body += f"""
            {x}_joined = MatMul(x, w{x})
            {x}_split = Reshape({x}_joined, by_head)
            {x}_heads = Transpose<perm = [0, 2, 1, 3]>({x}_split)"""
    body += rotated("q_heads") + rotated("k_heads") + "\nq = Identity(q_heads_rotated)"
    body += repeated("k_heads_rotated", "k") + repeated("v_heads", "v")
    heads = {"wq": 4, "wk": 2, "wv": 2}
    return body, {name: normal(8, heads[name] * WIDTH, seed=i) / 6 for i, name in enumerate(heads)}


def packed():
    """Makes q, k and v as qkv[0], qkv[1] and qkv[2]."""
    body = ints("by_part", 0, 0, 3, 4, WIDTH)
    body += """
        joined = MatMul(x, w)
        split = Reshape(joined, by_part)
        parts = Transpose<perm = [2, 0, 3, 1, 4]>(split)"""
    for index, x in enumerate("qkv"):
        body += f"\nat_{x} = Constant<value_int: int = {index}>()\n{x} = Gather(parts, at_{x})"
    return body, {"w": normal(8, 12 * WIDTH) / 6}


def decoder(projection):
    body, weights = projection()
    body = ints("positions", *range(LENGTH)) + ints("one", 1) + ints("flat", 0, 0, -1) + body
    body += """
        places = Unsqueeze(positions, one)
        seen = LessOrEqual(positions, places)
        nothing = Constant<value_float: float = 0.0>()
        lowest = Constant<value_float: float = -3e38>()
        mask = Where(seen, nothing, lowest)
        keys = Transpose<perm = [0, 1, 3, 2]>(k)
        scores = MatMul(q, keys)
        masked = Add(scores, mask)
        weights = Softmax(masked)
        mixed = MatMul(weights, v)
        by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
        rows = Reshape(by_token, flat)
        y = MatMul(rows, wo)"""
    weights["wo"] = normal(4 * WIDTH, 8, seed=5) / 8
    model = network(f"(float[N,{LENGTH},8] x) => (float[N,{LENGTH},8] y)", body, weights)
    return model, {"x": normal(2, LENGTH, 8), "label": normal(2, LENGTH, 8, seed=1)}


@pytest.mark.parametrize("projection", [llama, packed])
def test_bf16_gradients_are_near_float32(projection):
    model, data = decoder(projection)
    exact = train(model, data, f"{ONE_STEP} --device cpu").weights
    found = train(model, data, f"{ONE_STEP} {ROUNDED}").weights
    for name, start in model.weights.items():
        error = np.linalg.norm(found[name] - exact[name])
        assert error < 0.03 * np.linalg.norm(exact[name] - start), name


@on_stand_in
@pytest.mark.parametrize(("projection", "turns"), [(llama, 2), (packed, 0)])
def test_no_heads_are_copied_and_no_mask_is_made(projection, turns, monkeypatch):
    monkeypatch.setenv("STAND_IN_IDLE", "1")
    monkeypatch.setenv("STAND_IN_LIST", "1")
    listed = train(*decoder(projection), f"{ONE_STEP} {ROUNDED}").done.stdout
    ops = [line.split("\t")[2] for line in listed.splitlines() if line.startswith("launch")]
    assert "flash_attention_grad" in ops
    assert ops.count("rotary") == ops.count("rotary_grad") == turns
    assert not {"transpose", "slice", "pad", "concat", "gather", "scatter"} & set(ops)
    assert f"{LENGTH},{LENGTH}]" not in listed
