"""Usage: network.py OUT.onnx. Exports a small, untrained convolutional network."""

import sys
from collections import OrderedDict

import torch
from torch import nn

import weft


def block(channels_in: int, channels_out: int, *, pools: bool) -> nn.Module:
    """Pooling comes before the norm, which then has a quarter of the work."""
    return nn.Sequential(
        OrderedDict(
            conv=nn.Conv2d(channels_in, channels_out, 3, padding=1, bias=False),
            pool=nn.MaxPool2d(2) if pools else nn.Identity(),
            norm=nn.BatchNorm2d(channels_out),
            relu=nn.ReLU(),
        )
    )


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            block(1, 32, pools=True),
            block(32, 32, pools=False),
            block(32, 64, pools=True),
            block(64, 64, pools=False),
            block(64, 128, pools=True),
        )
        self.head = nn.Linear(128 * 3 * 3, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.blocks(x).flatten(1))
        return logits


if __name__ == "__main__":
    torch.manual_seed(0)
    weft.export(Network(), torch.randn(8, 1, 28, 28), sys.argv[1])
