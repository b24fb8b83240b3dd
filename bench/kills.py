"""Kills a random rank at a random moment, many times. Each job must end non-zero, and each resume
must reach the uninterrupted run's weights and losses, bit for bit.

    python bench/kills.py --rounds 100 --ranks 3
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parents[1]
STEPS, EVERY = 40, 4
FLAGS = "train model.onnx --data data.npz --loss cross-entropy --batch 16 --seed 1 --threads 1"
FLAGS += f" --steps {STEPS} --checkpoint-every {EVERY} --schedule cosine --resume"
SECONDS = 120


def write_inputs(folder: Path, width: int) -> None:
    """A perceptron with dropout, and 100 samples, so that epochs end in a short batch."""
    generator = np.random.default_rng(0)
    shapes = {"w1": (32, width), "w2": (width, width), "w3": (width, 10)}
    tensors = {
        name: (generator.normal(size=shape) / shape[0] ** 0.5).astype(np.float32)
        for name, shape in shapes.items()
    }
    tensors |= {"ratio": np.array(0.2, np.float32), "training": np.array(True)}
    nodes = [
        helper.make_node("MatMul", ["x", "w1"], ["a"]),
        helper.make_node("Tanh", ["a"], ["b"]),
        helper.make_node("MatMul", ["b", "w2"], ["c"]),
        helper.make_node("Dropout", ["c", "ratio", "training"], ["d"]),
        helper.make_node("MatMul", ["d", "w3"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "kills",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 32])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(array, name) for name, array in tensors.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx")
    x, label = generator.normal(size=(100, 32)), generator.integers(0, 10, 100)
    np.savez(folder / "data.npz", x=x, label=label)


@dataclass
class Trial:
    folder: Path
    build: Path
    ranks: int
    flags: list[str]

    @property
    def out(self) -> Path:
        return self.folder / "out"

    def start(self) -> "subprocess.Popen[str]":
        """Each rank leaves its process id in a file."""
        line: list[str | Path] = ["timeout", "--kill-after=5", str(SECONDS)]
        line += [ROOT / "scripts/one-machine.sh", self.build / "bin/mpirun", "-np", str(self.ranks)]
        line += ["sh", "-c", 'echo $$ > "pid-$OMPI_COMM_WORLD_RANK"; exec "$@"', "sh"]
        line += [self.build / "bin/weft", *FLAGS.split(), *self.flags, "--out", "out"]
        quiet = subprocess.DEVNULL
        return subprocess.Popen(
            line, cwd=self.folder, stdin=quiet, stdout=quiet, stderr=subprocess.PIPE, text=True
        )

    def records(self) -> list[str]:
        metrics = self.out / "metrics.jsonl"
        return metrics.read_text().splitlines() if metrics.exists() else []

    def finish(self) -> tuple[bytes, list[tuple[int, float]]]:
        job = self.start()
        messages = job.communicate()[1]
        if job.returncode or "damaged" in messages:
            sys.exit(f"the job ended with status {job.returncode}:\n{messages}")
        losses = [(r["step"], r["loss"]) for r in map(json.loads, self.records()) if "loss" in r]
        result = (self.out / "model.onnx").read_bytes(), losses
        shutil.rmtree(self.out)
        return result

    def in_checkpoint(self) -> bool:
        return any(self.out.glob("checkpoints/*.partial"))

    def kill(self, chance: random.Random, aim_at_checkpoint: bool) -> bool:
        """False if the job had saved its model by then, and so the kill does not count."""
        job = self.start()

        def wait_until(condition: Callable[[], bool]) -> None:
            while job.poll() is None and not condition():
                time.sleep(0.0002)

        step, rank = chance.randint(1, STEPS - EVERY), chance.randrange(self.ranks)
        wait_until(lambda: len(self.records()) >= step)
        if aim_at_checkpoint:
            wait_until(self.in_checkpoint)
        time.sleep(chance.uniform(0, 0.002))
        saved = self.out / "model.onnx"
        killed = job.poll() is None and not saved.exists()
        if killed:
            os.kill(int((self.folder / f"pid-{rank}").read_text()), signal.SIGKILL)
        in_time = not saved.exists()
        messages = job.communicate()[1]
        if in_time and (not killed or job.returncode in (0, 124)):
            what = "killed" if killed else "unharmed"
            sys.exit(f"the {what} job ended with status {job.returncode}:\n{messages}")
        return in_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--width", type=int, default=512, help="of the hidden layers")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("flags", nargs="*", help="more for weft, after --")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(Path(folder), options.build.resolve(), options.ranks, options.flags)
        write_inputs(trial.folder, options.width)
        expected = trial.finish()
        interrupted = 0
        for number in range(1, options.rounds + 1):
            while not trial.kill(chance, aim_at_checkpoint=number % 2 == 1):
                shutil.rmtree(trial.out)
            interrupted += trial.in_checkpoint()
            if trial.finish() != expected:
                sys.exit(f"round {number}: the resumed run differs from the uninterrupted one")
            print(f"round {number}: the same bits", file=sys.stderr)
    print(
        f"{options.rounds} kills on {options.ranks} ranks, {interrupted} of which left a partial "
        "checkpoint: each job ended non-zero, and each resume gave the same weights and losses"
    )


if __name__ == "__main__":
    main()
