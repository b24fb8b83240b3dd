"""The five workloads that the benchmarks share, and how to time weft and PyTorch on them.

    job = workload("gpt", "cpu")
    job.write(folder)                       # model.onnx and data.npz
    ours, theirs = time_weft(job, folder), time_pytorch(job)

Each comes in two presets: "tiny" for trying a script out, and "cpu" for a few cores. gpu_models.py
has those for a GPU. As a command, this writes one workload and prints the flags that train it.
Needs PyTorch, NumPy, onnx and onnxscript.
"""

import argparse
import contextlib
import io
import json
import os
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

NAMES = ("mlp", "cnn", "resnet18", "gpt", "dlrm")
PRESETS = ("tiny", "cpu")
WARM_UP = 4  # steps that are not timed
TWO_RANKS = (str(Path(__file__).parents[1] / "scripts/one-machine.sh"), "mpirun", "-np", "2")
MOMENTUM = 0.9
TABLES, FEATURES = 8, 13

Arrays = dict[str, np.ndarray]  # the model's inputs in order, and then "label"


def perceptron(*sizes: int) -> list[nn.Module]:
    """Linear layers with a ReLU after each but the last."""
    return [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())][:-1]


def mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), *perceptron(28 * 28, width, width, 10))


def cnn(channels: int) -> nn.Module:
    layers = []
    for pair, activation in (
        ((1, channels), nn.LeakyReLU(0.1)),
        ((channels, 2 * channels), nn.ReLU()),
    ):
        layers += [nn.Conv2d(*pair, kernel_size=3, padding=1), activation, nn.MaxPool2d(2)]
    head = nn.Linear(2 * channels * 7 * 7, 4 * channels), nn.Tanh(), nn.Linear(4 * channels, 10)
    return nn.Sequential(*layers, nn.Flatten(), *head)


def normalized_conv(before: int, after: int, size: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(before, after, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    return nn.Sequential(conv, nn.BatchNorm2d(after))


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.first = normalized_conv(before, after, 3, stride)
        self.second = normalized_conv(after, after, 3, 1)
        self.shortcut = normalized_conv(before, after, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def resnet18(channels: int) -> nn.Module:
    widths = [channels * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    stem = normalized_conv(3, channels, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, padding=1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 100)
    return nn.Sequential(*stem, *(Residual(*pair) for pair in pairwise(widths)), *head)


class Decoder(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.combine = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        thirds = self.project(x).chunk(3, dim=2)
        by_head = [third.unflatten(2, (self.heads, -1)).transpose(1, 2) for third in thirds]
        attended = functional.scaled_dot_product_attention(*by_head, is_causal=True)
        x = x + self.combine(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Gpt(nn.Module):
    """Its table of tokens is its output layer too."""

    def __init__(self, width: int, heads: int, depth: int, length: int, vocabulary: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.02 * torch.randn(vocabulary, width))
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        decoders = (Decoder(width, heads) for _ in range(depth))
        self.layers = nn.Sequential(*decoders, nn.LayerNorm(width))

    def forward(self, tokens: Tensor) -> Tensor:
        embedded = functional.embedding(tokens, self.table) + self.positions
        return functional.linear(self.layers(embedded), self.table)


class Dlrm(nn.Module):
    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(
            nn.Embedding.from_pretrained(0.1 * torch.randn(height, width), False, sparse=True)
            for _ in range(TABLES)
        )
        self.bottom = nn.Sequential(*perceptron(FEATURES, 128, width), nn.ReLU())
        self.top = nn.Sequential(*perceptron(width + (TABLES + 1) ** 2, 256, 64, 1))

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        vectors = [self.bottom(dense)] + [self.tables[i](ids[:, i]) for i in range(TABLES)]
        stacked = torch.stack(vectors, dim=1)
        products = stacked @ stacked.transpose(1, 2)
        return self.top(torch.cat([vectors[0], products.flatten(1)], dim=1))


def images(shape: tuple[int, ...], classes: int, samples: int) -> Arrays:
    """Noise over a faint pattern for each class, so that there is something to learn."""
    random = np.random.default_rng(0)
    patterns = 0.1 * random.standard_normal((classes, *shape), np.float32)
    label = random.integers(classes, size=samples)
    image = random.random((samples, *shape), np.float32)
    image += patterns[label]
    return {"image": image, "label": label}


def texts(length: int, vocabulary: int, samples: int) -> Arrays:
    """Texts of unequal lengths, whose tokens follow Zipf's law."""
    random = np.random.default_rng(0)
    text = random.zipf(1.2, (samples, length + 1)) % vocabulary
    ends = random.integers(length // 4, length, (samples, 1), endpoint=True)
    label = np.where(np.arange(length) < ends, text[:, 1:], -100)
    return {"tokens": np.ascontiguousarray(text[:, :length]), "label": label}


def impressions(height: int, samples: int) -> Arrays:
    random = np.random.default_rng(0)
    dense = random.standard_normal((samples, FEATURES), np.float32)
    ids = random.zipf(1.05, (samples, TABLES)) % height
    return {"dense": dense, "ids": ids, "label": np.float32(random.random((samples, 1)) < 0.25)}


@dataclass(frozen=True)
class Workload:
    name: str
    make_model: Callable[[], nn.Module]
    make_data: Callable[[int], Arrays]
    batch: int
    steps: int
    optimizer: str
    rate: float
    loss: str = "cross-entropy"

    def model(self) -> nn.Module:
        """The same at each call. No two vectors are equal, or the exporter would merge them."""
        torch.manual_seed(0)
        model = self.make_model().train()
        for vector in (p.data for p in model.parameters() if p.ndim == 1):
            vector += 0.01 * torch.randn(len(vector))
        return model

    def data(self) -> Arrays:
        return self.make_data(self.batch * self.steps)

    def write(self, folder: Path, training: bool = True) -> None:
        """Writes model.onnx and data.npz."""
        folder.mkdir(parents=True, exist_ok=True)
        data, model = self.data(), self.model().train(training)
        np.savez(folder / "data.npz", **data)
        names = list(data)[:-1]
        options: dict[str, object] = {"dynamic_shapes": [{0: "batch"}] * len(names)}
        # The default exporter cannot write a BatchNorm that trains.
        if any(isinstance(layer, nn.BatchNorm2d) for layer in model.modules()):
            modes = torch.onnx.TrainingMode
            options = {
                "dynamo": False,
                "training": modes.TRAINING if training else modes.EVAL,
                "do_constant_folding": False,
                "dynamic_axes": {name: {0: "batch"} for name in [*names, "output"]},
            }
        example = tuple(torch.from_numpy(data[name][:2]) for name in names)
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            path = folder / "model.onnx"
            torch.onnx.export(
                model, example, path, input_names=names, output_names=["output"], **options
            )

    def arguments(self, folder: Path) -> list[str]:
        """What follows `weft train` or `weft plan`, but for --out."""
        flags = f"--loss {self.loss} --batch {self.batch} --optimizer {self.optimizer}"
        flags += f" --lr {self.rate} --no-shuffle"
        flags += f" --momentum {MOMENTUM}" if self.optimizer == "sgd" else ""
        return [str(folder / "model.onnx"), "--data", str(folder / "data.npz"), *flags.split()]

    def optimizer_for(self, model: nn.Module) -> torch.optim.Optimizer:
        make = {
            "sgd": partial(torch.optim.SGD, momentum=MOMENTUM, fused=True),
            "adam": partial(torch.optim.Adam, fused=True),
            "adamw": partial(torch.optim.AdamW, fused=True),
            "adagrad": partial(torch.optim.Adagrad),  # the fused one takes no sparse gradient
        }
        return make[self.optimizer](model.parameters(), lr=self.rate)

    def loss_of(self, output: Tensor, label: Tensor) -> Tensor:
        if self.loss == "bce":
            return functional.binary_cross_entropy_with_logits(output, label)
        return functional.cross_entropy(output.reshape(label.numel(), -1), label.reshape(-1))


def workload(name: str, preset: str = "cpu") -> Workload:
    def pick(*sizes: int) -> int:
        return sizes[PRESETS.index(preset)]

    digits = partial(images, (1, 28, 28), 10)
    side, height = pick(32, 64), pick(50, 200_000)
    # The exporter would untie a table of up to 8192 elements from the output layer.
    length, vocabulary = pick(8, 128), pick(600, 8192)
    gpt = partial(Gpt, pick(16, 256), pick(2, 4), pick(1, 4), length, vocabulary)
    # The model, its data, the batch, the steps, the optimizer and its rate.
    workloads = (
        Workload(
            "mlp",
            partial(mlp, pick(16, 1024)),
            digits,
            pick(8, 256),
            pick(8, 200),
            "adam",
            1e-3,
        ),
        Workload(
            "cnn",
            partial(cnn, pick(4, 32)),
            digits,
            pick(8, 128),
            pick(8, 100),
            "adam",
            1e-3,
        ),
        Workload(
            "resnet18",
            partial(resnet18, pick(4, 64)),
            partial(images, (3, side, side), 100),
            pick(8, 32),
            pick(8, 24),
            "sgd",
            1e-2,
        ),
        Workload(
            "gpt",
            gpt,
            partial(texts, length, vocabulary),
            pick(4, 16),
            pick(8, 16),
            "adamw",
            1e-3,
        ),
        Workload(
            "dlrm",
            partial(Dlrm, height, pick(4, 32)),
            partial(impressions, height),
            pick(16, 2048),
            pick(8, 150),
            "adagrad",
            1e-2,
            "bce",
        ),
    )
    return next(each for each in workloads if each.name == name)


@dataclass(frozen=True)
class Timing:
    seconds: float  # a step, after the warm-up
    losses: list[float]
    summary: dict[str, Any] = field(default_factory=dict)  # weft's record of where the time went

    @staticmethod
    def of(ends: list[float], losses: list[float]) -> "Timing":
        return Timing((ends[-1] - ends[WARM_UP - 1]) / (len(ends) - WARM_UP), losses)

    @property
    def late_loss(self) -> float:
        """For telling whether two runs learned the same."""
        return statistics.mean(self.losses[len(self.losses) // 2 :])


def time_weft(job: Workload, folder: Path, *flags: str, launcher: Sequence[str] = ()) -> Timing:
    """Trains what `job.write` left in the folder, with $WEFT or else the weft on PATH."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        command = [*launcher, os.environ.get("WEFT", "weft"), "train", *job.arguments(folder)]
        done = subprocess.run([*command, "--out", str(out), *flags], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"weft exited with {done.returncode}: {done.stderr.strip()}")
        records = list(map(json.loads, (out / "metrics.jsonl").read_text().splitlines()))
        steps = [record for record in records if "loss" in record]
    timing = Timing.of([step["seconds"] for step in steps], [step["loss"] for step in steps])
    return replace(timing, summary=records[-1])


def time_pytorch(
    job: Workload, device: str = "cpu", *, compile_mode: str | None = None, bf16: bool = False
) -> Timing:
    """Trains in this process. If torch.distributed is initialized, it is one rank under DDP, and
    the losses are those of its share. Like weft, it reads each step's loss, and uses no TF32."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    model = job.model().to(device, memory_format=torch.channels_last)
    optimizer = job.optimizer_for(model)
    rank, ranks = 0, 1
    if torch.distributed.is_initialized():
        rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
        views = not isinstance(model, Dlrm)
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=views)

    def forward(*arrays: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            return job.loss_of(model(*arrays[:-1]), arrays[-1])

    run = torch.compile(forward, mode=compile_mode) if compile_mode else forward
    arrays = [torch.from_numpy(array) for array in job.data().values()]
    arrays = [array if device == "cpu" else array.pin_memory() for array in arrays]
    ends, losses = [], []
    for batch in zip(*(array.split(job.batch) for array in arrays), strict=True):
        optimizer.zero_grad()
        loss = run(*(a.tensor_split(ranks)[rank].to(device, non_blocking=True) for a in batch))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        ends.append(time.perf_counter())
    return Timing.of(ends, losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    arguments = parser.parse_args()
    job = workload(arguments.name, arguments.preset)
    job.write(arguments.folder)
    print(*job.arguments(arguments.folder))


if __name__ == "__main__":
    main()
