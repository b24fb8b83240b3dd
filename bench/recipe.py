"""Usage: recipe.py TRAIN TEST. The recipe of examples/recipe/ in PyTorch, on prepared folders.

It spares PyTorch what it can: the pictures are decoded already, a batch is augmented at once, the
network is channels-last, and the optimizer is fused.
"""

import json
import math
import runpy
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

EXAMPLE = Path(__file__).parent.parent / "examples/recipe"
RECIPE = json.loads((EXAMPLE / "recipe.json").read_text())
MEAN, DEVIATION = map(float, RECIPE["normalize"].removeprefix("x=").split(","))
PADDING = int(RECIPE["augment"].removeprefix("x=pad-crop:").removesuffix(",flip"))


def load(folder: str) -> tuple[Tensor, Tensor]:
    x, label = (torch.from_numpy(np.load(f"{folder}/{name}.npy")) for name in ("x", "label"))
    return x, label


def augment(pictures: Tensor) -> Tensor:
    count, _, height, width = pictures.shape
    padded = nn.functional.pad(pictures[:, 0], [PADDING] * 4)
    top, left = torch.randint(2 * PADDING + 1, (2, count, 1))
    rows, columns = top + torch.arange(height), left + torch.arange(width)
    columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    return padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]][:, None]


def normalize(pictures: Tensor) -> Tensor:
    return ((pictures.float() - MEAN) / DEVIATION).to(memory_format=torch.channels_last)


def accuracy(model: nn.Module, pictures: Tensor, labels: Tensor) -> float:
    model.eval()
    with torch.no_grad():
        said = torch.cat([model(normalize(part)) for part in pictures.split(RECIPE["batch"])])
    return float((said.argmax(1) == labels).float().mean())


def rate_factor(done: int, steps: int) -> float:
    warmup: int = RECIPE["warmup"]
    if done < warmup:
        return (done + 1) / warmup
    return (1 + math.cos(math.pi * (done - warmup) / (steps - warmup))) / 2


def main() -> None:
    (pictures, labels), test = load(sys.argv[1]), load(sys.argv[2])
    torch.manual_seed(0)
    model = runpy.run_path(str(EXAMPLE / "network.py"))["Network"]()
    model = model.to(memory_format=torch.channels_last)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(RECIPE["ema"]))
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1]},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(
        groups, RECIPE["lr"], weight_decay=RECIPE["weight-decay"], fused=True
    )
    steps = RECIPE["epochs"] * math.ceil(len(labels) / RECIPE["batch"])
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: rate_factor(done, steps))
    loss = nn.CrossEntropyLoss(label_smoothing=RECIPE["label-smoothing"])

    start = time.perf_counter()
    for epoch in range(1, RECIPE["epochs"] + 1):
        model.train()
        for rows in torch.randperm(len(labels)).split(RECIPE["batch"]):
            optimizer.zero_grad()
            loss(model(normalize(augment(pictures[rows]))), labels[rows]).backward()
            optimizer.step()
            schedule.step()
            average.update_parameters(model)
        found = accuracy(model, *test)
        print(f"epoch {epoch}: {found:.2%} after {time.perf_counter() - start:.0f} s", flush=True)
    print(f"the moving average's accuracy: {accuracy(average, *test):.2%}")


if __name__ == "__main__":
    main()
