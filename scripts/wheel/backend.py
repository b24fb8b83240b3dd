"""What pip calls to build the wheel: scikit-build-core, with one step before it and one after.

Before, the dependencies of environment.yml are installed, for which neither conda nor root is
needed. After, their libraries are put into the wheel. docs/building.md lists the variables.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import rattler
import yaml
from scikit_build_core import build as scikit
from scikit_build_core.build import build_sdist, prepare_metadata_for_build_wheel

import vendoring

__all__ = ["build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]


def site_mpicc() -> str | None:
    """The compiler of the cluster's own MPI, if one is named."""
    name = os.environ.get("MPICC")
    if not name:
        return None
    found = shutil.which(name)
    if not found:
        sys.exit(f"weft: MPICC={name}: no such program")
    return str(Path(found).absolute())


async def install_from_conda(channel: str, specs: list[str], prefix: Path, cache: Path) -> None:
    records = await rattler.solve(
        [channel],
        [rattler.MatchSpec(spec) for spec in specs],
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache, show_progress=False)


def install_packages(packages: Path, with_mpi: bool) -> None:
    environment = yaml.safe_load(Path("environment.yml").read_text())
    specs = [spec for spec in environment["dependencies"] if with_mpi or "openmpi" not in spec]
    specs.append("ninja")
    channel = environment["channels"][0]
    if mirror := os.environ.get("CONDA_CHANNEL_ALIAS"):
        channel = f"{mirror.rstrip('/')}/{channel}"
    installed = packages / "installed.txt"
    if installed.exists() and installed.read_text().splitlines() == specs:
        return
    print(f"weft: installing packages from conda-forge into {packages}", flush=True)
    try:
        asyncio.run(install_from_conda(channel, specs, packages, packages.with_name("cache")))
    except Exception as error:  # rattler's errors have no other base in common
        sys.exit(
            f"weft: cannot install oneDNN and the other dependencies from conda-forge: {error}\n"
            "weft: name a mirror in CONDA_CHANNEL_ALIAS, or install a wheel that `make wheel` "
            "has built on a machine with a network"
        )
    installed.write_text("\n".join(specs))


def cmake_flags(packages: Path, mpicc: str | None) -> list[str]:
    """Those for the MPI and for cuDNN's frontend come from the script that `make` uses."""
    script = 'source scripts/packages.sh && install_cudnn_frontend && echo "$CMAKE_INCLUDE_PATH"'
    script += ' && { [[ -z $1 ]] || flags_for_mpi "$1"; }'
    headers, *for_mpi = subprocess.check_output(
        ["bash", "-c", script, "bash", mpicc or ""],
        env=os.environ | {"PYTHONPATH": ""},  # through which pip hides itself from a build
        text=True,
    ).splitlines()
    return [
        f"-DCMAKE_PREFIX_PATH={packages}",
        f"-DCMAKE_INCLUDE_PATH={headers.replace(':', ';')}",
        f"-DWEFT_SITE_MPI={bool(mpicc)}",
        *for_mpi,
        *os.environ.get("CMAKE_FLAGS", "").split(),
    ]


def run_wheel_tool(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "wheel", *arguments], check=True)


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    mpicc = site_mpicc()
    folder = Path(os.environ.get("BUILD", "build"), "wheel").resolve()
    packages = folder / ("packages-without-mpi" if mpicc else "packages")
    install_packages(packages, with_mpi=not mpicc)

    os.environ["PATH"] = f"{packages / 'bin'}{os.pathsep}{os.environ['PATH']}"
    if jobs := os.environ.get("JOBS"):
        os.environ["CMAKE_BUILD_PARALLEL_LEVEL"] = jobs
    # CMake would keep the MPI and the flags of the build before.
    (folder / "cmake/CMakeCache.txt").unlink(missing_ok=True)
    settings = {"build-dir": str(folder / "cmake"), "cmake.args": cmake_flags(packages, mpicc)}

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        bare = scikit.build_wheel(name, settings | (config_settings or {}), metadata_directory)
        run_wheel_tool("unpack", scratch / bare, "--dest", scratch / "unpacked")
        (tree,) = (scratch / "unpacked").iterdir()
        vendoring.add_libraries(tree, packages)
        if not mpicc:  # or else the wheel fits only hosts that have that MPI in that place
            vendoring.tag_as_manylinux(tree)
        run_wheel_tool("pack", tree, "--dest-dir", tree.parent)
        (wheel,) = tree.parent.glob("*.whl")
        shutil.move(wheel, Path(wheel_directory, wheel.name))
    return wheel.name
