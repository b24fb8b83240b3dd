"""Memory, the planner's choices and its own speed, under pipelines, tensor splits and shards.

    python bench/layouts.py memory   # 1 GiB of parameters on 4 ranks; needs 6 GiB and 8 of disk
    python bench/layouts.py auto     # --parallel auto on 2 ranks, beside each layout by hand
    python bench/layouts.py plan     # planning for up to 1,024 ranks

Needs weft and its mpirun on PATH, NumPy and onnx, and for `auto` what workloads.py needs. Each
exits 1 if it misses its target.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from transformer import Transformer

MIB = 1 << 20
MPIRUN = [str(Path(__file__).parents[1] / "scripts/one-machine.sh"), "mpirun", "-np"]
BY_HAND = [
    "--parallel data=2",
    "--parallel data=2 --shard optimizer",
    "--parallel data=2 --shard all",
    "--parallel tensor=2",
    "--parallel pipeline=2",
]
PEAK = [sys.executable, str(Path(__file__).with_name("peak.py"))]


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)}\n{done.stderr.strip()}")
    return done.stdout


def plan(arguments: list[str], flags: str) -> Any:
    return json.loads(output_of(["weft", "plan", *arguments, *flags.split(), "--json"]))


def memory(folder: Path) -> bool:
    model = Transformer(blocks=20, width=1024, heads=16, tokens=32, vocabulary=16384)
    arguments = [*model.write(folder, samples=8), "--batch", "4", "--optimizer", "adam"]
    print(f"{(folder / 'weights.bin').stat().st_size / MIB:.0f} MiB of parameters")
    met, alone = True, 0.0
    for mesh in "data=1", "pipeline=4", "tensor=4", "data=4 --shard all":
        flags, out = f"--parallel {mesh}", folder / "run"
        command = [*PEAK, "weft", "train", *arguments, *flags.split()]
        command += ["--out", str(out), "--overwrite"]
        lines = output_of([*MPIRUN, "4", *command] if alone else command).splitlines()
        peak = max(int(line.split()[1]) for line in lines if line.startswith("peak ")) / 1024
        alone = alone or peak
        predicted = plan(arguments, flags)["chosen"]["memory_bytes"] / MIB
        records = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
        loss = [record["loss"] for record in records if "loss" in record][-1]
        print(
            f"{mesh:20} peak {peak:5.0f} MiB, {peak / alone:4.0%} of one process's;"
            f" predicted {predicted:5.0f} ({predicted / peak - 1:+.1%}); last loss {loss:.5f}",
            flush=True,
        )
        met &= abs(predicted / peak - 1) <= 0.15 and (mesh == "data=1" or peak <= 0.4 * alone)
    return met


def auto(folder: Path) -> bool:
    import workloads  # PyTorch takes long to load, and only this needs it

    steps = {"mlp": 64, "cnn": 40, "resnet18": 10, "gpt": 8, "dlrm": 100}
    jobs = [(replace(workloads.workload(name), steps=steps[name]), "") for name in steps]
    wide = replace(jobs[0][0], make_model=partial(workloads.mlp, 4096), steps=12)
    jobs.append((replace(wide, name="wide", batch=8), ""))
    jobs.append((replace(wide, name="limited", batch=512, steps=8), "--memory-limit 300M"))
    met = True
    for job, limit in jobs:
        job.write(folder / job.name)
        arguments = job.arguments(folder / job.name)
        times: dict[str, float] = {}
        for flags in ["--parallel auto", *BY_HAND] * 2:
            given = f"{flags} {limit}".split()
            if job.name == "resnet18":  # or its batch statistics would be another model's
                given += ["--micro-batches", "1"]
            try:
                timing = workloads.time_weft(
                    job, folder / job.name, *given, launcher=[*MPIRUN, "2"]
                )
                times[flags] = min(times.get(flags, 1e9), 1000 * timing.seconds)
            except RuntimeError as error:
                if "nothing fits" not in str(error):
                    raise
        chosen = plan(arguments, f"--ranks 2 {limit}")["chosen"]
        own = times.pop("--parallel auto")
        print(
            f"{job.name}: auto {own:.1f} ms, {own / min(times.values()):.2f} of the best by hand;"
        )
        print(f"  it chose {chosen['flags']}, and predicted {1000 * chosen['seconds']:.1f} ms")
        for flags in BY_HAND:
            print(f"  {flags:40}", f"{times[flags]:.1f} ms" if flags in times else "over the limit")
        sys.stdout.flush()
        met &= own <= 1.1 * min(times.values())
    return met


def planning(folder: Path) -> bool:
    model = Transformer(blocks=48, width=1600, heads=25, tokens=1024, vocabulary=50257)
    seconds = {}
    for blocks in 12, 24, 96, 48:
        arguments = replace(model, blocks=blocks).write(folder, samples=2, hollow=True)
        start = time.perf_counter()
        found = plan(arguments, f"--ranks 1024 --batch 2048 --save {folder / 'plan.json'}")
        seconds[blocks] = time.perf_counter() - start
        print(f"{blocks} layers, 1024 ranks: {seconds[blocks]:.2f} s, {found['plan_bytes']} bytes")
    print("predicted for 48 layers, a batch of 2048, and GPUs of 80 GiB, 8 on a node:")
    first = 0.0
    for ranks in 8, 32, 128, 512, 1024:
        flags = f"--ranks {ranks} --batch 2048 --device cuda --memory-limit 75G"
        chosen = plan(arguments, flags)["chosen"]
        first = first or ranks * chosen["seconds"]
        efficiency = first / ranks / chosen["seconds"]
        print(f"{ranks:5} ranks: {chosen['seconds']:6.2f} s, {efficiency:4.0%}, {chosen['flags']}")
    return seconds[48] < 10


def main() -> int:
    benchmarks = {"memory": memory, "auto": auto, "plan": planning}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=benchmarks)
    chosen = benchmarks[parser.parse_args().benchmark]
    with tempfile.TemporaryDirectory() as folder:
        return int(not chosen(Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
