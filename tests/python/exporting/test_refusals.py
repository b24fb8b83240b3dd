"""Modules that weft cannot train as PyTorch does are refused by name, and nothing is lost."""

import collections
import copy
import random

import numpy as np
import pytest
import torch
from modules import Net, assert_close, linear
from torch import nn

import weft


class Clip(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: gradient.clamp(-100, 100))


class Shuffle(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: gradient.flip(1))


def count_calls(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return m.a(x) * (m.calls < 1000)


def count_in_a_tensor(m, x):
    m.state["steps"] = m.state["steps"] + 1
    return m.a(x) * (m.state["steps"] < 1000)


def remember(m, x):
    m.bank.append(x)
    return m.a(x) + sum(m.bank)


def project_by_seed(m, x):
    torch.manual_seed(0)
    return m.a(x) @ torch.randn(6, 6)


def hook_gradient(m, x):
    y = m.a(x)
    y.register_hook(lambda gradient: gradient)
    return y


def clamp_weight(m, x):
    m.a.weight.data.clamp_(-0.1, 0.1)
    return m.a(x)


def count_in_evaluation(m, x):
    m.seen += 1
    return m.a(x) * m.seen


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, x: Clip.apply(m.a(x)), "backward of Clip is not linear"),
        (lambda m, x: Shuffle.apply(m.a(x)), r'gradient of "inner\.a\.\w+".*Shuffle'),
        (lambda m, x: m.a(x) * (random.random() < 2), '"inner".*with Python or NumPy'),
        (lambda m, x: m.a(x) * (np.random.rand() < 2), '"inner".*with Python or NumPy'),
        (count_calls, '"inner".*changes "calls"'),
        (count_in_a_tensor, r'"inner".*changes "state\[.steps.\]"'),
        (lambda m, x: m.a(x) * (m.generator.random() < 2), '"inner".*changes "generator"'),
        (lambda m, x: m.a(x) @ m.transposed, 'attribute "transposed" was made from a parameter'),
        (remember, "gives other results when it is called again"),
        (project_by_seed, '"inner".*seeds a generator'),
        (lambda m, x: torch.autograd.grad(m.a(x).sum(), m.a.bias)[0] + x, "takes a gradient"),
        (hook_gradient, '"inner".*hooks a gradient'),
        (clamp_weight, r'changes the parameter "inner\.a\.weight"'),
        (count_in_evaluation, r'buffer "inner\.seen" changes in eval mode'),
        (lambda m, x: m.a(x) if x.sum() > 0 else -m.a(x), '"inner".*values decide a branch'),
        (lambda m, x: m.a(x)[x[:, 0] > 0].sum(0) + x, '"inner".*values decide a branch'),
        (lambda m, x: torch.stack([m.a(row) for row in x]), "holds only for 4"),
        (lambda m, x: m.a(x).sum() if m.training else m.a(x), r"\[\] in training, but .*\[4, 6\]"),
        (
            lambda m, x: m.a(x[:, 1:]),
            r'"inner\.a" \(Linear\).*fails on the example \(input \[4, 6\]',
        ),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, function, message):
    module = nn.Sequential()
    module.inner = Net(function, a=linear(), seen=torch.zeros(()))
    module.inner.state = {"steps": torch.tensor(0)}
    module.inner.bank = collections.deque(maxlen=4)
    module.inner.generator = np.random.default_rng(0)
    module.inner.transposed = module.inner.a.weight.T
    before = copy.deepcopy(module.state_dict())
    path = tmp_path / "model.onnx"
    path.write_text("an older export")
    with pytest.raises(weft.Refused, match=message):
        weft.export(module, torch.randn(4, 6), path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "an older export")]
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert not hasattr(module.inner, "calls")
    assert module.inner.state == {"steps": 0}
    assert not module.inner.bank


def test_tensors_that_share_memory_are_not_trained_apart(tmp_path):
    module = nn.Sequential(linear(), linear().requires_grad_(False))
    module[1].bias.data = module[0].weight.data[2]
    with pytest.raises(weft.Refused, match=r'"0\.weight" and "1\.bias" are two tensors'):
        weft.export(module, torch.randn(4, 6), tmp_path / "model.onnx")


def test_an_export_removes_only_the_data_of_the_model_that_it_replaces(tmp_path, monkeypatch):
    monkeypatch.setattr("weft.exporting.writing.MOST_INLINE_BYTES", 0)
    module, x, path = nn.Linear(6, 64), torch.randn(4, 6), tmp_path / "model.onnx"
    (tmp_path / "model.onnx.1.data").write_text("of a model that was renamed")
    (tmp_path / "model.onnx.2.data").write_text("of the older model")
    path.write_text("an older model, with its weights in model.onnx.2.data")
    weft.export(module, x, path)
    names = sorted(file.name for file in tmp_path.iterdir())
    assert names == ["model.onnx", "model.onnx.1.data", "model.onnx.3.data"]
    with weft.Model(path, x) as model:
        assert_close(model.run(x)["output"], module(x))


def test_a_label_that_changes_the_logits_is_not_dropped():
    class Margin(nn.Linear):
        def forward(self, x, label=None):
            logits = super().forward(x)
            return logits if label is None else logits - torch.eye(6)[label]

    batch = {"x": torch.randn(4, 6), "label": torch.arange(4)}
    with pytest.raises(weft.Refused, match="optional argument `label` changes its output"):
        weft.Model(Margin(6, 6), batch, loss="cross-entropy")


@pytest.mark.parametrize(
    ("module", "example", "message"),
    [
        (nn.LazyLinear(3), torch.ones(2, 6), '"weight" has no values yet'),
        (nn.DataParallel(linear()), torch.ones(2, 6), r"pass its \.module"),
        (
            linear(),
            (torch.ones(2, 6), torch.ones(2)),
            "has 2 values, but Linear.forward takes only",
        ),
        (linear(), torch.ones(0, 6), '"input" is empty'),
        (linear(), {"input": [torch.ones(2, 6)]}, '"input" is a list of tensors'),
        (linear(), {"input": 3}, "the example has no tensor"),
    ],
)
def test_bad_arguments(tmp_path, module, example, message):
    with pytest.raises(weft.Refused, match=message):
        weft.export(module, example, tmp_path / "model.onnx")
