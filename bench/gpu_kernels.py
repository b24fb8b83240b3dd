"""Lists the kernels of a training step on a GPU, and bounds the step's time. It needs no GPU.

weft prepares each model of gpu_models.py at full size for the tests' stand-in, which `make test`
builds, and launches one step on it with no arithmetic done. A launch takes at least as long as its
bytes at 3 TB/s, and as its flops at 700 TFLOP/s. The bound is the sum over the launches.

Exits 1 if a transformer's step holds a tensor of queries by keys, or casts an activation to or
from float32 in a kernel of its own. Attention's dropout mask is such a tensor.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

BYTES_A_SECOND, FLOPS_A_SECOND = 3e12, 700e12
NAMES = ("gpt2", "llama", "bert", "resnet50", "dlrm")
TEXTS = {"gpt2": (16, 1024), "llama": (4, 2048), "bert": (64, 256)}  # a batch's texts and tokens
SCORELESS = ("cudnn_attention", "cudnn_attention_grad")  # all other attention stores its scores


@dataclass(frozen=True)
class Array:
    type: str
    shape: tuple[int, ...]
    role: str
    bytes: int  # that one launch moves

    @staticmethod
    def parse(text: str) -> "Array":
        dtype, shape, role, moved = text.split()
        return Array(dtype, tuple(int(n) for n in shape[1:-1].split(",") if n), role, int(moved))

    def __str__(self) -> str:
        role = "" if self.role == "value" else f" {self.role}"
        return f"{self.type}[{','.join(map(str, self.shape))}]{role}"


@dataclass(frozen=True)
class Launch:
    kernel: str
    op: str
    flops: float
    node: str
    arrays: tuple[Array, ...]

    @property
    def bytes(self) -> int:
        return sum(array.bytes for array in self.arrays)

    @property
    def seconds(self) -> float:
        return max(self.bytes / BYTES_A_SECOND, self.flops / FLOPS_A_SECOND)


def prepare(name: str, dropout: float, folder: Path) -> list[str]:
    """Exports a model unless the folder has it, and returns the arguments that train it."""
    flags = folder / "flags.txt"
    if not flags.exists():
        from gpu_models import gpu_models  # importing transformers takes seconds

        model = gpu_models(dropout=dropout)[name]
        model.write(folder)
        flags.write_text("\n".join(model.arguments(folder)))
    return flags.read_text().splitlines()


def list_step(build: Path, arguments: list[str]) -> tuple[list[Launch], int]:
    """The launches, and the bytes of the GPU's memory that weft allocated."""
    module = build.resolve() / "tests/cuda/libcuda_stand_in.so"
    settings = {"WEFT_CUDA_MODULE": str(module), "STAND_IN_IDLE": "1", "STAND_IN_LIST": "1"}
    launches = []
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as errors:
        command = [str(build / "bin/weft"), "train", *arguments, "--device", "cuda", "--out", out]
        with subprocess.Popen(
            command, env=os.environ | settings, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as weft:
            for line in weft.stdout or ():
                kind, *fields = line.rstrip("\n").split("\t")
                if kind == "launch":
                    kernel, op, flops, node, *arrays = fields
                    used = tuple(map(Array.parse, arrays))
                    launches.append(Launch(kernel, op, float(flops), node, used))
                elif kind == "memory":
                    weft.kill()  # it would go on to save gigabytes of zeros
                    return launches, int(fields[0])
        errors.seek(0)
        raise SystemExit(f"weft ended before its second step:\n{errors.read()}")


def show(launches: list[Launch], top: int) -> None:
    """Like launches, such as those of like layers, share a row. The costliest come first."""
    groups = defaultdict(list)
    for launch in launches:
        groups[launch.kernel, launch.op, launch.arrays].append(launch)
    rows = sorted(groups.values(), key=lambda group: -len(group) * group[0].seconds)
    print("      ms count MB each GFLOP each  kernel, op: arrays")
    for first, count in ((group[0], len(group)) for group in rows[: top or None]):
        arrays = ", ".join(map(str, first.arrays[:8])) + ", ..." * (len(first.arrays) > 8)
        print(
            f"{1e3 * count * first.seconds:8.3f} {count:5} {first.bytes / 1e6:7.1f} "
            f"{first.flops / 1e9:10.1f}  {first.kernel}, {first.op}: {arrays}"
        )


def holds_scores(launch: Launch, length: int) -> bool:
    """An operand shows it by its shape. Scratch has none, so there the kernel decides."""
    in_operand = any(
        len(array.shape) > 3 and array.shape[-2:] == (length, length) for array in launch.arrays
    )
    attends = "attention" in launch.op and bool(launch.flops)
    in_scratch = launch.kernel == "draw_keep_mask" or (attends and launch.kernel not in SCORELESS)
    return in_operand or in_scratch


def casts_activation(launch: Launch, texts: int, length: int) -> bool:
    shapes = {array.shape for array in launch.arrays}
    is_cast = sorted(array.type for array in launch.arrays) == ["bfloat16", "float32"]
    by_token = any(
        shape[:2] == (texts, length) or shape[0] == texts * length
        for shape in shapes
        if len(shape) > 1
    )
    return is_cast and len(shapes) == 1 and by_token


def find_waste(name: str, launches: list[Launch]) -> list[str]:
    if name not in TEXTS:
        return []
    texts, length = TEXTS[name]
    scores = [f"queries by keys in {each.op}" for each in launches if holds_scores(each, length)]
    casts = [
        f"a float32 copy in {each.op}" for each in launches if casts_activation(each, texts, length)
    ]
    return [
        f"{name}: {count} launches with {what}" for what, count in Counter(scores + casts).items()
    ]


def summary(name: str, launches: list[Launch], memory: int) -> str:
    bound = sum(launch.seconds for launch in launches)
    products = sum(launch.seconds for launch in launches if launch.flops or launch.op == "matmul")
    moved, flops = sum(each.bytes for each in launches), sum(each.flops for each in launches)
    return (
        f"{name}: {len(launches)} launches move {moved / 1e9:.2f} GB and do {flops / 1e12:.2f} "
        f"TFLOP in at least {1e3 * bound:.2f} ms, {products / bound:.0%} of it in products; "
        f"{memory / 2**30:.2f} GiB"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--dropout", type=float, default=0.0, help="in GPT-2 and BERT")
    parser.add_argument("--keep", type=Path, help="keep the exported models here, and reuse them")
    parser.add_argument("--top", type=int, default=0, help="show only so many rows")
    parser.add_argument("--in-order", action="store_true", help="show each launch with its node")
    arguments = parser.parse_args()
    waste = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.models:
            folder = (arguments.keep or Path(scratch)).resolve() / f"{name}-{arguments.dropout:g}"
            flags = prepare(name, arguments.dropout, folder)
            launches, memory = list_step(
                arguments.build, [*flags, "--precision", arguments.precision]
            )
            print(summary(name, launches, memory))
            for launch in launches if arguments.in_order else ():
                arrays = ", ".join(map(str, launch.arrays))
                print(f"{1e3 * launch.seconds:8.3f} {launch.kernel} ({launch.node}): {arrays}")
            show(launches, arguments.top)
            waste += find_waste(name, launches) if arguments.precision == "bf16" else []
    print(*waste or ["no tensor of queries by keys, and no float32 copy"], sep="\n")
    return int(bool(waste))


if __name__ == "__main__":
    sys.exit(main())
