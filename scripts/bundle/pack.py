"""Packs a build into one file that tests and times weft on a GPU host, with nothing to install.

It holds every library but the C library and NVIDIA's, and Open MPI's launcher. `make bundle` runs
this, and unpack.py is what the file does.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIMIT = 60 << 20
TEST_PROGRAMS = "tests/gpu-programs.txt"  # CMake lists them there
SOURCES = ["bench", "tests/launch", "tests/cuda/on-gpu.sh", "scripts/one-machine.sh"]
LEFT_TO_THE_HOST = re.compile(
    r"lib(c|m|mvec|dl|rt|util|pthread|resolv|cuda|cublasLt|cudnn|nvrtc|nccl)\.so"
)
# Only weft's own processes get its libraries: they would displace PyTorch's.
WRAPPER = """#!/bin/sh
runtime=$(realpath "$(dirname "$0")/{up}/runtime")
export OPAL_PREFIX="$runtime" PMIX_PREFIX="$runtime" PRTE_PREFIX="$runtime"
export OMPI_PRTERUN="$runtime/bin/prterun"
export LD_LIBRARY_PATH="$runtime/lib:$WEFT_NVIDIA_LIBRARIES${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
exec "$runtime/bin/{name}" "$@"
"""


def libraries_of(binary: Path) -> dict[str, Path]:
    listing = subprocess.check_output(["ldd", binary], text=True)
    found = re.findall(r"^\s*(\S+) => (/\S+)", listing, re.MULTILINE)
    return {name: Path(path) for name, path in found if not LEFT_TO_THE_HOST.match(name)}


def add_binaries(binaries: dict[Path, str], runtime: Path) -> None:
    """Each goes into its folder, and the libraries that they need into lib."""
    files = {runtime / folder / binary.name: binary for binary, folder in binaries.items()}
    # The first to need a library chooses it: NVIDIA's would bring the system's older C++ library.
    for binary in binaries:
        for name, path in libraries_of(binary).items():
            files.setdefault(runtime / "lib" / name, path)
    first_copies: dict[Path, Path] = {}
    for copy, source in files.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        first = first_copies.setdefault(source.resolve(), copy)
        if first == copy:
            subprocess.run(["strip", "--strip-debug", "-o", copy, source], check=True)
        else:
            copy.symlink_to(first.name)
    # conda's libgomp is LLVM's OpenMP, which ldd lists under only one of its names.
    for alias in "libgomp.so.1", "libomp.so":
        for source, first in first_copies.items():
            if (source.parent / alias).resolve() == source and not (
                runtime / "lib" / alias
            ).exists():
                (runtime / "lib" / alias).symlink_to(first.name)


def lay_out(build: Path, packages: Path, folder: Path) -> None:
    programs = ["bin/weft", *(build / TEST_PROGRAMS).read_text().split()]
    binaries = {build / program: "bin" for program in programs}
    binaries |= {packages / "bin" / name: "bin" for name in ("mpirun", "prterun", "prted")}
    names = "weft/libweft-mpi.so", "weft/libweft-hdf5.so", "libweft-cuda.so"
    modules = {build / "lib" / name: "lib" for name in names}
    add_binaries(binaries | modules, folder / "runtime")
    libraries = os.environ | {"LD_LIBRARY_PATH": str(folder / "runtime/lib")}
    subprocess.run([folder / "runtime/bin/weft", "--version"], env=libraries, check=True)
    for name in "openmpi", "pmix", "prte":
        shutil.copytree(packages / "share" / name, folder / "runtime/share" / name)
    for program in map(Path, [*programs, "bin/mpirun"]):
        wrapper = folder / "build" / program
        wrapper.parent.mkdir(parents=True, exist_ok=True)
        wrapper.write_text(
            WRAPPER.format(up="/".join(".." for _ in program.parts), name=program.name)
        )
        wrapper.chmod(0o755)
    shutil.copy(build / TEST_PROGRAMS, folder / "build" / TEST_PROGRAMS)
    tracked = subprocess.check_output(["git", "ls-files", *SOURCES], cwd=ROOT, text=True)
    for name in tracked.splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("packages", type=Path, help="the conda environment that it was built with")
    arguments = parser.parse_args()
    if not (arguments.build / "lib/libweft-cuda.so").exists():
        parser.error("this build has no CUDA back end; see the summary that CMake prints")
    bundle = arguments.build / "weft-gpu.pyz"
    with tempfile.TemporaryDirectory() as scratch:
        folder, payload = Path(scratch, "weft"), Path(scratch, "weft.tar.xz")
        lay_out(arguments.build, arguments.packages, folder)
        with tarfile.open(payload, "w:xz", preset=1) as archive:
            archive.add(folder, folder.name)
        with zipfile.ZipFile(bundle, "w") as outer:
            outer.write(payload, payload.name)
            outer.write(Path(__file__).with_name("unpack.py"), "__main__.py")
    size = bundle.stat().st_size
    print(f"{bundle}: {size / (1 << 20):.1f} MiB, of at most {LIMIT >> 20}")
    return int(size > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
