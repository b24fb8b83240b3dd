"""The `weft` that a wheel puts on PATH. It lies outside the package, which is slow to import."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    """Becomes the real program, so that signals reach it and its exit status comes back."""
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.environ.setdefault("WEFT_PYTHON", sys.executable)  # for `weft prepare`
    os.execv(Path(__file__).parent / "weft/bin/weft", sys.argv)
