"""Models whose attention cuDNN computes, against the CPU in float32: on a GPU if TEST_ON_GPU is
set, and otherwise on the stand-in. tests/cuda/test_attention.c has the forms one by one."""

import numpy as np
import pytest

from command import save_inputs, train, weft
from networks import normal
from test_cuda import ON_GPU, choose_module, counted, on_stand_in, pytestmark  # noqa: F401
from written import network

LENGTH, WIDTH, LAYERS = 12, 32, 2
FLAGS = "--loss mse --optimizer sgd --lr 0.1 --batch 4 --steps 3 --no-shuffle"
ROUNDED = "--device cuda --precision bf16"


def decoder():
    """Causal layers in which four heads share two of keys, with a mask of keys."""
    body, weights = "", {}
    for n in range(LAYERS):
        x, y = f"h{n}" if n else "x", "y" if n == LAYERS - 1 else f"h{n + 1}"
        for seed, part in enumerate("qkvo"):
            columns = WIDTH // 2 if part in "kv" else WIDTH
            weights[f"w{part}{n}"] = normal(WIDTH, columns, seed=4 * n + seed) / 5
        body += "".join(f"{part}{n} = MatMul({x}, w{part}{n})\n" for part in "qkv")
        body += f"""a{n} = Attention<is_causal = 1, q_num_heads = 4, kv_num_heads = 2>
                        (q{n}, k{n}, v{n}, seen)
                    o{n} = MatMul(a{n}, wo{n})
                    {y} = Add({x}, o{n})\n"""
    rows = f"float[N,{LENGTH},{WIDTH}]"
    signature = f"({rows} x, bool[N,1,1,{LENGTH}] seen) => ({rows} y)"
    return network(signature, body, weights, opset=23)


def samples():
    """Each batch has other masks, since the third step replays the second's graph."""
    at = np.arange(LENGTH)
    masks = [at < 12, at < 7, at < 1, at < 9, at >= 4, at % 3 > 0, at < 0, at < 5]
    seen = np.array(masks + masks[5:1:-1]).reshape(-1, 1, 1, LENGTH)
    x, label = (normal(len(seen), LENGTH, WIDTH, seed=seed) for seed in range(2))
    return {"x": x, "seen": seen, "label": label}


def assert_near(found, expected):
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


def train_as_on_cpu():
    model = decoder()
    expected = train(model, samples(), f"{FLAGS} --device cpu")
    run = train(model, samples(), f"{FLAGS} {ROUNDED}")
    for name, start in model.weights.items():
        assert_near(run.weights[name] - start, expected.weights[name] - start)
    return run


def test_like_layers_train_on_one_pair_of_plans():
    run = train_as_on_cpu()
    if not ON_GPU:
        assert counted(run, "attention_plans") == 2
        assert counted(run, "attentions") == 2 * 2 * LAYERS  # the first step, and its capture


@on_stand_in
@pytest.mark.parametrize(("declined", "calls"), [("attention", 0), ("attention_grad", 2 * LAYERS)])
def test_what_cudnn_declines_is_computed_unfused(monkeypatch, declined, calls):
    monkeypatch.setenv("STAND_IN_DECLINES", declined)
    assert counted(train_as_on_cpu(), "attentions") == calls


def test_inference():
    save_inputs(decoder(), {name: samples()[name] for name in ("x", "seen")})
    weft("run model.onnx --data data.npz --out expected.npz --device cpu")
    done = weft(f"run model.onnx --data data.npz --out found.npz {ROUNDED}")
    assert_near(np.load("found.npz")["y"], np.load("expected.npz")["y"])
    assert ON_GPU or "attention_plans=1 " in done.stderr
