"""Modules that weft cannot train as PyTorch does are refused by name, and nothing is lost."""

import copy
import random

import numpy as np
import pytest
import torch
from modules import Net, linear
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
        (count_calls, '"inner".*changes the number "calls"'),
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
    before = copy.deepcopy(module.state_dict())
    path = tmp_path / "model.onnx"
    path.write_text("an older export")
    with pytest.raises(weft.Refused, match=message):
        weft.export(module, torch.randn(4, 6), path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "an older export")]
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert not hasattr(module.inner, "calls")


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
