"""Modules made of a function, and training one in weft beside PyTorch."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import weft

RATE, DECAY = 0.1, 0.1


class Net(nn.Module):
    """`function` takes the module and x. Plain tensors among `parts` become buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def linear(width=6):
    return nn.Linear(6, width)


def assert_close(found, expected, name=""):
    expected = expected.detach().double().numpy()
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-3, atol=2e-5, err_msg=name)


def first_of(result):
    return result[0] if isinstance(result, tuple) else result


def assert_trains_alike(module, inputs):
    """One step for each input. The decay shows a parameter that gets zeros for no gradient."""
    expected = copy.deepcopy(module)
    if not isinstance(module, Net):  # which may have layers in eval mode
        expected.train()
    optimizer = torch.optim.SGD(expected.parameters(), RATE, weight_decay=DECAY)
    batches, losses = [], []
    for x in inputs:
        y = first_of(expected(x))
        batches.append((x, torch.randn(y.shape)))
        losses.append(F.mse_loss(y, batches[-1][1]))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    settings = {"loss": "mse", "optimizer": "sgd", "lr": RATE, "weight_decay": DECAY}
    with weft.Model(module, batches[0], **settings) as model:
        assert_close([model.step(batch) for batch in batches], torch.stack(losses))
        output = model.run(inputs[-1])["output"]
        model.load_into(module)
    for name, x in module.state_dict().items():
        assert_close(x, expected.state_dict()[name], name)
    assert_close(output, first_of(expected.eval()(inputs[-1])))
