"""Train and run ONNX models and PyTorch modules, alone or across MPI ranks."""

from typing import TYPE_CHECKING

from weft._commands import Trained, run, train
from weft._errors import Error, Failed, Refused, Stopped
from weft._job import Job, default_job, rank, size
from weft._library import lib as _lib
from weft._loading import load_into
from weft._model import Model
from weft._optional import exporting as _exporting
from weft._prepare import prepare

if TYPE_CHECKING:
    from weft.exporting import export as export
else:

    def __getattr__(name: str) -> object:
        """`export` needs PyTorch, which is imported only when it is asked for."""
        if name != "export":
            raise AttributeError(f"module 'weft' has no attribute {name!r}")
        return _exporting().export


__version__: str = _lib.weft_version().decode()
__all__ = [
    "Error",
    "Failed",
    "Job",
    "Model",
    "Refused",
    "Stopped",
    "Trained",
    "default_job",
    "load_into",
    "prepare",
    "rank",
    "run",
    "size",
    "train",
]
