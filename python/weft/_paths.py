"""Where the library and the programs are."""

import os
import sys
from pathlib import Path


def _home() -> Path:
    """The folder that holds bin/ and lib/: the package itself in a wheel, or else a build."""
    package = Path(__file__).parent
    if (package / "lib").is_dir():
        return package
    if "WEFT_HOME" not in os.environ:
        raise ImportError(f"{package} holds no library; run `make`, and then `. build/env.sh`")
    return Path(os.environ["WEFT_HOME"])


def library() -> Path:
    return _home() / "lib" / "libweft.so.0"


def python_has_openmp() -> bool:
    """Whether this Python is conda's, with an OpenMP runtime that its NumPy and PyTorch use."""
    prefix = Path(sys.base_prefix)
    return (prefix / "conda-meta").is_dir() and (prefix / "lib" / "libgomp.so.1").exists()


def command() -> Path:
    return _home() / "bin" / "weft"


def command_module() -> Path:
    """The command's `train` and `run`, as a shared object."""
    return _home() / "lib" / "weft" / "libweft-command.so"


def mpirun() -> Path:
    return _home() / "bin" / "mpirun"
