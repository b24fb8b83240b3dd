"""Tests and times weft on this host's GPU.

    python3 weft-gpu.pyz                 the tests, and then the benchmark
    python3 weft-gpu.pyz test [COMMAND]  the tests, and then your own command
    python3 weft-gpu.pyz bench [FLAGS]   see bench --help
    python3 weft-gpu.pyz run COMMAND

A command has weft and its mpirun on PATH. Run this with a Python that has PyTorch for CUDA, whose
wheels bring NVIDIA's libraries, and pytest, onnx, onnxscript, transformers and torchvision.
"""

import importlib.util
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path


def nvidia_folders() -> list[str]:
    package = importlib.util.find_spec("nvidia")
    places = package.submodule_search_locations if package else None
    return [str(folder) for place in places or [] for folder in sorted(Path(place).glob("*/lib"))]


def main() -> int:
    action, *rest = sys.argv[1:] or ["both"]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "weft")
        test = [str(root / "tests/cuda/on-gpu.sh"), str(root / "build"), sys.executable]
        bench = [sys.executable, str(root / "bench/gpu.py"), *rest]
        commands = {
            "both": [test, bench],
            "test": [test, rest] if rest else [test],
            "bench": [bench],
            "run": [rest],
        }
        if action not in commands or not commands[action][0]:
            print(__doc__, file=sys.stderr)
            return 2
        with (
            zipfile.ZipFile(sys.argv[0]).open("weft.tar.xz") as payload,
            tarfile.open(fileobj=payload, mode="r|xz") as archive,
        ):
            archive.extractall(scratch, filter="data")
        os.environ["PATH"] = f"{root / 'build/bin'}:{os.environ['PATH']}"
        os.environ["WEFT_NVIDIA_LIBRARIES"] = ":".join(nvidia_folders()) or str(root)
        worst = 0
        for command in commands[action]:
            start = time.monotonic()
            worst = max(worst, abs(subprocess.run(command).returncode))
            print(f"that took {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
            if worst == 2:  # there is no GPU
                break
        return worst


if __name__ == "__main__":
    sys.exit(main())
