"""A module's outputs that only training has, and its further labels, beside PyTorch."""

from collections import namedtuple

import pytest
import torch
import torch.nn.functional as F
from modules import Net, assert_close, linear

import weft

Outputs = namedtuple("Outputs", "logits aux mass")


def three_heads(m, x):
    hidden = m.trunk(x).tanh()
    logits = m.head(hidden)
    return Outputs(logits, m.aux(hidden), m.mass(hidden)) if m.training else logits


def test_auxiliary_outputs_carry_added_losses():
    module = Net(three_heads, trunk=linear(), head=linear(3), aux=linear(3), mass=linear(1))
    x, label, mass = torch.randn(8, 6), torch.tensor([0, 1, 2, -100] * 2), 2 * torch.randn(8, 1)
    weights = torch.tensor([0.01, 0.05, 0.002])
    y = module(x)
    expected = (
        F.cross_entropy(y.logits, label, weights, label_smoothing=0.1)
        + 0.4 * F.cross_entropy(y.aux, label, label_smoothing=0.2)
        + F.huber_loss(y.mass, mass, delta=0.7)
    )
    expected.backward()
    flags = {
        "loss": "cross-entropy",
        "class_weights": weights.tolist(),
        "label_smoothing": 0.1,
        "add_loss": [
            "cross-entropy,output=aux,weight=0.4,label-smoothing=0.2",
            "huber,output=mass,label=kilos,huber-delta=0.7",
        ],
    }
    for batch in ((x, label, mass), {"kilos": mass, "x": x, "label": label}):
        with weft.Model(module, batch, **flags) as model:
            loss, gradients = model.gradients(batch)
            assert_close(loss, expected)
            for name, weight in module.named_parameters():
                assert_close(gradients[name], weight.grad, name)
            assert list(model.run(x)) == ["output"]
    with pytest.raises(weft.Refused, match='the loss needs "kilos"'):
        weft.Model(module, {"x": x, "label": label}, **flags)


def test_an_auxiliary_output_that_does_not_export_is_left_out(caplog):
    def forward(m, x):
        return (m.head(x), x[x > 0]) if m.training else m.head(x)

    weft.export(Net(forward, head=linear(3)), torch.randn(8, 6), "model.onnx")
    assert "leaves out output_1" in caplog.text
    with pytest.raises(weft.Refused, match='no output "output_1"'):
        weft.Model(
            "model.onnx", torch.randn(8, 6), loss="output:output", add_loss="output:output_1"
        )
