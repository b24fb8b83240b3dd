"""Writes a recommender, model.onnx, and made-up clicks, train.npz and val.npz, into a folder.

Needs weft's Python package, PyTorch, onnx and onnxscript.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn

import weft

HEIGHTS = (200_000, 100_000, 1_000, 24)  # users, items, categories, hours
FEATURES, WIDTH = 8, 16
TRAINING, VALIDATION = 1_000_000, 50_000


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(height, WIDTH) for height in HEIGHTS)
        for table in self.tables:
            nn.init.normal_(table.weight, std=0.01)
        self.top = nn.Sequential(
            nn.Linear(FEATURES + WIDTH * len(HEIGHTS), 64),
            nn.ReLU(),
            nn.Linear(64, 32),
            nn.ReLU(),
            nn.Linear(32, 1),
        )

    def forward(self, features: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        rows = [table(ids[:, column]) for column, table in enumerate(self.tables)]
        return self.top(torch.cat([features, *rows], dim=1))


def write_clicks(folder: Path) -> None:
    """A few ids are common and most are rare. Each has a hidden effect on the odds of a click."""
    random, count = np.random.default_rng(0), TRAINING + VALIDATION
    features = random.standard_normal((count, FEATURES), np.float32)
    ids = random.zipf(1.2, (count, len(HEIGHTS))) % HEIGHTS
    logits = features[:, 0] * features[:, 1]
    for column, height in enumerate(HEIGHTS):
        logits += random.standard_normal(height, np.float32)[ids[:, column]]
    label = (logits + random.logistic(size=count) > 0).astype(np.float32)[:, None]
    for name, rows in ("train", slice(TRAINING)), ("val", slice(TRAINING, None)):
        np.savez(folder / name, features=features[rows], ids=ids[rows], label=label[rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    write_clicks(folder)
    torch.manual_seed(0)
    module = Recommender()
    example = torch.randn(2, FEATURES), torch.randint(min(HEIGHTS), (2, len(HEIGHTS)))
    weft.export(module, example, folder / "model.onnx")


if __name__ == "__main__":
    main()
