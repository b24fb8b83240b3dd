"""Compiles under NVRTC every fused kernel of the five workloads, without a GPU.

It has weft prepare a training step for the tests' stand-in, which `make test` builds, with the real
NVRTC and no arithmetic. Needs what workloads.py needs. Exits 1 if a kernel does not compile.
"""

import argparse
import dataclasses
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import NAMES, PRESETS, workload


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    arguments = parser.parse_args()
    module = arguments.build.resolve() / "tests/cuda/libcuda_stand_in.so"
    settings = {"WEFT_CUDA_MODULE": str(module), "STAND_IN_IDLE": "1", "STAND_IN_REPORT": "1"}
    failures = 0
    for name in NAMES:
        job = dataclasses.replace(workload(name, arguments.preset), steps=1)
        with tempfile.TemporaryDirectory() as scratch:
            job.write(Path(scratch))
            command = [arguments.build / "bin/weft", "train", *job.arguments(Path(scratch))]
            command += ["--device", "cuda", "--precision", arguments.precision]
            command += ["--out", Path(scratch, "run")]
            done = subprocess.run(
                command, env=os.environ | settings, capture_output=True, text=True
            )
        count = None if done.returncode else re.search(r"compiled=(\d+)", done.stderr)
        print(f"{name}: {count[1]} kernels compiled" if count else done.stderr, flush=True)
        failures += not count
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
