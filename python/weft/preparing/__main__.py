"""The program that `weft prepare` becomes. launch/prepare.c runs this file by its path."""

import signal
import sys
import types
from pathlib import Path


def end_by(number: int, _frame: object) -> None:
    """An exception, so that the half-written arrays are removed."""
    raise SystemExit(128 + number)


def main() -> int:
    # The package's own __init__.py would load libweft, which this Python may be unable to do.
    here = Path(__file__).resolve().parent
    sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != here]
    sys.modules["weft"] = package = types.ModuleType("weft")
    package.__path__ = [str(here.parent)]
    if sys.hexversion < 0x030A0000:
        print(
            f"weft: `weft prepare` needs Python 3.10 or newer, but {sys.executable} is older; "
            "name another in WEFT_PYTHON",
            file=sys.stderr,
        )
        return 2
    from weft.preparing.command import run

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, end_by)
    return run(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
