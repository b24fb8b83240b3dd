"""Puts the libraries that weft needs into an unpacked wheel, with their licences.

They will share a process with PyTorch, NumPy and MPI, which have their own BLAS, hwloc and C++
library. So each gets a private file name and private symbols. auditwheel would rename only the
files, and would leave out the C++ library, though oneDNN needs a newer one than most systems have.

The OpenMP runtime is the exception: a process should have only one, or two pools of threads fight
for the cores. As in conda, it is LLVM's under the name of GNU's. PyTorch asks for that name too, so
the first to be loaded serves both.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

OPENMP = "libgomp.so.1"
# The unwinder, which must be the one that the rest of the process uses, and MPI.
LEFT_OUT = re.compile(r"libgcc_s\.|libmpi")
PRIVATE = "weft_private_"


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})


def binaries_in(tree: Path) -> list[Path]:
    return [tree / "weft/bin/weft", *sorted((tree / "weft/lib").rglob("*.so*"))]


def needed_by(binary: Path) -> list[str]:
    return output_of("patchelf", "--print-needed", binary).split()


def symbols_of(binary: Path, kind: str) -> list[str]:
    """The dynamic ones, each with its version. Versions are symbols too, of type A."""
    rows = map(str.split, output_of("nm", "--dynamic", kind, binary).splitlines())
    return [row[-1] for row in rows if row[-2] != "A"]


def package_of(file: Path, packages: Path) -> tuple[str, Path]:
    """The name of the conda package that installed a file, and the folder it was unpacked in."""
    for path in (packages / "conda-meta").glob("*.json"):
        record = json.loads(path.read_text())
        if str(file.relative_to(packages)) in record["files"]:
            return path.stem, Path(record["extracted_package_dir"])
    raise LookupError(f"no package has installed {file}")


def copy_library(name: str, packages: Path, tree: Path) -> Path:
    """Copies it as it was published: the installed file may hold the path of this build."""
    file = (packages / "lib" / name).resolve()
    package, unpacked = package_of(file, packages)
    copy = tree / "weft/lib" / (name if name == OPENMP else f"{PRIVATE}{name}")
    output_of("strip", "--strip-unneeded", "-o", copy, unpacked / file.relative_to(packages))

    (metadata,) = tree.glob("*.dist-info")
    licences = [*unpacked.glob("info/licenses"), *unpacked.glob("share/licenses")]
    if not licences:
        raise LookupError(f"the package {package} has no licence to go with {name}")
    for folder in licences:
        shutil.copytree(folder, metadata / "licenses" / package, dirs_exist_ok=True)
    return copy


def copy_libraries(tree: Path, packages: Path) -> dict[str, Path]:
    """Those that weft's binaries need, directly or not, by the names that they are needed under."""
    copies: dict[str, Path] = {}
    pending = binaries_in(tree)
    while pending:
        for name in needed_by(pending.pop()):
            is_ours = (packages / "lib" / name).exists() and not LEFT_OUT.match(name)
            if is_ours and name not in copies:
                copies[name] = copy_library(name, packages, tree)
                pending.append(copies[name])
    return copies


def rename_symbols(binaries: list[Path], private: list[Path]) -> None:
    """A name that also comes from the C library stays: the C++ library repeats a few of those."""
    defined = [symbol for file in private for symbol in symbols_of(file, "--defined-only")]
    wanted = [symbol for file in binaries for symbol in symbols_of(file, "--undefined-only")]
    names = {symbol.partition("@")[0] for symbol in defined}
    names -= {symbol.partition("@")[0] for symbol in wanted if "@GLIBC_" in symbol}
    with tempfile.NamedTemporaryFile("w") as table:
        table.writelines(f"{name} {PRIVATE}{name}\n" for name in sorted(names))
        table.flush()
        for binary in binaries:
            output_of("patchelf", "--rename-dynamic-symbols", table.name, binary)


def set_search_path(binary: Path, tree: Path, packages: Path) -> None:
    """An RPATH, since a RUNPATH would give way to LD_LIBRARY_PATH."""
    own = f"$ORIGIN/{os.path.relpath(tree / 'weft/lib', binary.parent)}"
    given = output_of("patchelf", "--print-rpath", binary).strip().split(":")
    kept = [folder for folder in given if folder and not Path(folder).is_relative_to(packages)]
    folders = ":".join(dict.fromkeys([own, *kept]))
    output_of("patchelf", "--remove-rpath", binary)  # which also wipes its text
    output_of("patchelf", "--force-rpath", "--set-rpath", folders, binary)


def add_libraries(tree: Path, packages: Path) -> None:
    copies = copy_libraries(tree, packages)
    openmp = copies.pop(OPENMP)
    binaries = [binary for binary in binaries_in(tree) if binary != openmp]
    rename_symbols(binaries, list(copies.values()))
    for copy in copies.values():
        output_of("patchelf", "--set-soname", copy.name, copy)
    for binary in binaries:
        for name in sorted(copies.keys() & needed_by(binary)):
            output_of("patchelf", "--replace-needed", name, copies[name].name, binary)
        set_search_path(binary, tree, packages)
    # The loader now looks up every symbol, and fails if one has been lost.
    output_of("env", "LD_BIND_NOW=1", tree / "weft/bin/weft", "--version")


def tag_as_manylinux(tree: Path) -> None:
    """For the oldest C library that has all that the binaries ask of it."""
    listing = output_of("objdump", "--private-headers", *binaries_in(tree))
    minor = max(map(int, re.findall(r"\bGLIBC_2\.(\d+)", listing)))
    (description,) = tree.glob("*.dist-info/WHEEL")
    description.write_text(description.read_text().replace("-linux_", f"-manylinux_2_{minor}_"))
