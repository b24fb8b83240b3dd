"""The exceptions, one for each exit status of the command."""


class Error(Exception):
    """The base of weft's exceptions."""

    __module__ = "weft"  # as tracebacks and pickles name it


class Failed(Error):
    """Something went wrong while running. The command exits 1."""

    __module__ = "weft"


class Refused(Error):
    """Bad usage or input, found before any work was done. The command exits 2."""

    __module__ = "weft"


class Stopped(Error):
    """Training stopped as asked, after a checkpoint, and can be resumed. The command exits 75."""

    __module__ = "weft"


BY_STATUS: dict[int, type[Error]] = {1: Failed, 2: Refused, 75: Stopped}
