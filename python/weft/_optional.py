"""The parts that need more than NumPy, which are imported on first use."""

import importlib
import importlib.util
from types import ModuleType


def require(purpose: str, *packages: str) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise ModuleNotFoundError(
            f"{purpose} needs {' and '.join(missing)}: install weft with its extra [torch], or "
            f"run `pip install {' '.join(missing)}`",
            name=missing[0],
        )


def exporting() -> ModuleType:
    require("exporting a module", "torch", "onnx", "onnxscript")
    return importlib.import_module("weft.exporting")
