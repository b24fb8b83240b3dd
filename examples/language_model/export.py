"""Writes a small GPT that predicts bytes, model.onnx, and train.npz and val.npz, into a folder.

Needs weft's Python package, PyTorch, onnx and onnxscript.
"""

import argparse
import sysconfig
from pathlib import Path

import numpy as np
import torch
from torch import nn

import weft

LENGTH, WIDTH, HEADS, LAYERS, DROPOUT = 64, 96, 4, 2, 0.1
HELD_OUT = 50  # one window in so many is for validation


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.combine = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(DROPOUT))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH),
            nn.Dropout(DROPOUT),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.project(x).reshape(-1, LENGTH, 3 * HEADS, WIDTH // HEADS).transpose(1, 2)
        mixed = nn.functional.scaled_dot_product_attention(*heads.chunk(3, dim=1), is_causal=True)
        x = x + self.combine(mixed.transpose(1, 2).reshape(-1, LENGTH, WIDTH))
        return x + self.feed_forward(x)


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(0.05 * torch.randn(256, WIDTH))
        self.positions = nn.Parameter(0.05 * torch.randn(LENGTH, WIDTH))
        self.layers = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The table is the output layer too."""
        return (
            self.layers(nn.functional.embedding(tokens, self.table) + self.positions) @ self.table.T
        )


def standard_library() -> bytes:
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return b"".join(path.read_bytes() for path in sources)


def write_windows(text: bytes, folder: Path) -> None:
    """A byte's label is the next one. weft widens them to the model's int64."""
    count = len(text) // (LENGTH + 1)
    if count < 2:
        raise SystemExit(f"the text has {len(text)} bytes, but needs at least {2 * (LENGTH + 1)}")
    windows = np.frombuffer(text, np.uint8, count * (LENGTH + 1)).reshape(count, -1)
    held_out = np.arange(count) % HELD_OUT == 0
    for name, rows in ("train", windows[~held_out]), ("val", windows[held_out]):
        np.savez(folder / name, tokens=rows[:, :-1], label=rows[:, 1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text", type=Path, help="default: the standard library's sources")
    arguments = parser.parse_args()
    text = arguments.text.read_bytes() if arguments.text else standard_library()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    write_windows(text, arguments.folder)
    torch.manual_seed(0)
    weft.export(LanguageModel(), torch.randint(256, (2, LENGTH)), arguments.folder / "model.onnx")


if __name__ == "__main__":
    main()
