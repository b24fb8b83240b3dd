"""The processes that work together, and how they end together."""

from __future__ import annotations

import atexit
import contextlib
import ctypes as c
import importlib.util
import logging
import multiprocessing
import numbers
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any, Literal, NoReturn, TypeVar, cast

from weft._errors import Failed, Refused
from weft._library import Handle, JobOptions, NoteCallback, error_of, lib
from weft._options import choose

T = TypeVar("T")

TRANSPORTS = ("auto", "mpi")
_LAUNCHED, _ALONE, _COMMUNICATOR = range(3)
_LENGTH_BYTES = 8

_open_jobs: list[Job] = []  # in the order of their opening
_default: Job | None = None
_default_lock = threading.Lock()


class Job:
    """The ranks that work together: those that a launcher started, or else this process.

    `communicator` is an mpi4py communicator to work on instead. With `alone`, the job is this
    process even under a launcher. `timeout` and `transport` are the command's flags. All ranks open
    and close a job together.
    """

    rank: int
    size: int

    def __init__(
        self,
        communicator: Any = None,
        *,
        alone: bool = False,
        timeout: float = 600,
        transport: Literal["auto", "mpi"] = "auto",
    ) -> None:
        if not isinstance(timeout, numbers.Real) or not timeout > 0:
            raise Refused(f"timeout: found {timeout!r}, expected seconds above 0, or math.inf")
        options = JobOptions(transport=choose(transport, TRANSPORTS), timeout=float(timeout))
        if communicator is not None:
            if alone or not hasattr(communicator, "py2f"):
                raise Refused("`communicator` must be one of mpi4py's, and excludes `alone`")
            options.ranks, options.communicator = _COMMUNICATOR, communicator.py2f()
        elif alone:
            options.ranks = _ALONE
        else:
            default_job()  # MPI cannot start twice, so the job that starts it stays open
        self._open(options)

    def _open(self, options: JobOptions) -> None:
        # A callback written in Python would swallow Ctrl-C. This one is insert(sys.maxsize, note).
        self._notes: list[bytes] = []
        self._on_note = options.on_note = NoteCallback(self._notes.insert)
        options.size, options.context = c.sizeof(options), sys.maxsize
        self._handle = Handle()
        if status := lib.weft_job_open(options, self._handle):
            raise error_of(status)
        self.rank = lib.weft_job_rank(self._handle)
        self.size = lib.weft_job_size(self._handle)
        self._timeout: float = options.timeout
        self._process = os.getpid()
        self._lock = threading.RLock()  # the library takes one call at a time on a job
        self._models: list[Handle] = []
        self._shared_error: BaseException | None = None  # the latest that all ranks raised
        _open_jobs.append(self)

    def all_gather(self, value: T) -> list[T]:
        """Collective. Each rank's value, in rank order. Values travel pickled."""
        with self._turn():
            return [value] if self.size == 1 else self._gather(value)

    def close(self) -> None:
        """Collective. Closes the job's models too."""
        if self._process != os.getpid():
            return
        with self._lock:
            if not self._handle:
                return
            if not self._has_lost_mpi():
                self._check(lib.weft_job_finish(self._handle))
                while self._models:
                    self._close_model(self._models[-1])
                lib.weft_job_close(self._handle)
            for model in self._models:
                model.value = None
            self._handle = Handle()
            _open_jobs.remove(self)

    def __enter__(self) -> Job:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._all_ranks_have(error):  # if not, it is closed or aborted at exit
            self.close()

    def __repr__(self) -> str:
        return f"<weft.Job: rank {self.rank} of {self.size}>"

    # ---- For the rest of the package ----

    def _turn(self) -> contextlib.AbstractContextManager[object]:
        """To be held around each use of the job or of its models."""
        if self._process != os.getpid():
            raise Refused("a forked process, such as a DataLoader's worker, cannot use a weft job")
        return self._lock

    def _open_handle(self) -> Handle:
        if not self._handle:
            raise Refused("the job is closed")
        return self._handle

    def _check(self, status: int | None) -> None:
        """Raises the error of a collective call, or ends the job if no other rank knows of it."""
        while self._notes:
            logging.getLogger("weft").warning(
                "weft: %s", self._notes.pop(0).decode(errors="replace")
            )
        if not status:
            return
        error = error_of(status)
        if lib.weft_job_failed_alone(self._handle):
            self._abort(str(error), 1)
        self._raise_together(error)

    def _raise_together(self, error: BaseException) -> NoReturn:
        self._shared_error = error if self.size > 1 else None
        raise error

    def _all_ranks_have(self, error: BaseException | None) -> bool:
        """Whether a rank that leaves with this exception, or none, may make collective calls."""
        return error is None or self.size == 1 or error is self._shared_error

    def _agreed(self, prepare: Callable[[], T]) -> T:
        """Collective. What `prepare` returns, unless it is refused on any rank."""
        try:
            result = prepare()
        except Refused as refusal:
            self._share_refusal(refusal)
            raise
        self._share_refusal(None)
        return result

    def _share_refusal(self, own: Refused | None) -> None:
        """Collective. Raises the lowest rank's refusal on all ranks, if any has one."""
        for rank, refusal in enumerate(self.all_gather(own)):
            if refusal:
                self._raise_together(Refused(f"rank {rank}: {refusal}") if rank else refusal)

    def _on_rank_zero(self, work: Callable[[], T]) -> T:
        """Collective. All ranks get the result or exception of `work`, however long it takes."""
        if self.size == 1:
            return work()
        with self._turn():
            if self.rank > 0:
                while (outcome := self.all_gather(None)[0]) is None:
                    pass
                result, error = outcome
            else:
                try:
                    result, error = self._keep_others_waiting(work), None
                except Exception as raised:
                    result, error = None, raised
                self.all_gather((result, _portable(error)))
        if error:
            self._raise_together(error)
        return cast(T, result)

    def _close_model(self, model: Handle) -> None:
        self._models.remove(model)
        handle, model.value = model.value, None
        lib.weft_model_close(handle)

    # ---- Private ----

    def _gather(self, value: T) -> list[T]:
        own = pickle.dumps(value)
        lengths = self._gather_bytes(len(own).to_bytes(_LENGTH_BYTES, "little"))
        longest = max(int.from_bytes(length, "little") for length in lengths)
        return [pickle.loads(part) for part in self._gather_bytes(own.ljust(longest))]

    def _gather_bytes(self, own: bytes) -> list[bytes]:
        gathered = c.create_string_buffer(len(own) * self.size)
        self._check(lib.weft_job_all_gather(self._open_handle(), own, len(own), gathered))
        whole = gathered.raw
        return [whole[start : start + len(own)] for start in range(0, len(whole), len(own))]

    def _keep_others_waiting(self, work: Callable[[], T]) -> T:
        """A thread tells the other ranks that this one is busy, so that they do not time out."""
        done = threading.Event()

        def report() -> None:
            while not done.wait(min(self._timeout / 4, 0.5)):
                self._gather(None)  # in the turn of the thread that works

        reporter = threading.Thread(target=report, daemon=True)
        reporter.start()
        try:
            return work()
        finally:
            done.set()
            reporter.join()

    def _has_lost_mpi(self) -> bool:
        """Whether the program has called MPI.Finalize(), after which nothing can be closed."""
        mpi = sys.modules.get("mpi4py.MPI")
        return bool(mpi and mpi.Is_finalized())

    def _abort(self, message: str, status: int) -> NoReturn:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        with contextlib.suppress(OSError, ValueError):
            print(f"weft: {message}", file=sys.stderr, flush=True)
        lib.weft_job_abort(self._handle, status)
        raise AssertionError("weft_job_abort does not return")


def _portable(error: Exception | None) -> Exception | None:
    """The exception, or its text if pickle cannot rebuild it."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return Failed("".join(traceback.format_exception_only(error)).strip())
    return error


def _prepare_for_mpi() -> None:
    if multiprocessing.parent_process():
        raise Refused(
            "a rank's child process, such as a DataLoader's worker, cannot join the job; pass it "
            "weft.rank() and weft.size() as numbers"
        )
    # If mpi4py is imported after weft has started MPI, it calls MPI beside weft's own threads.
    if "mpi4py" in sys.modules or importlib.util.find_spec("mpi4py"):
        os.environ.setdefault("OMPI_MPI_THREAD_LEVEL", "3")  # MPI_THREAD_MULTIPLE


def default_job() -> Job:
    """The job of all the launcher's ranks, or of this process. Collective the first time."""
    global _default
    with _default_lock:
        if _default is None:
            if "PMIX_RANK" in os.environ:
                _prepare_for_mpi()
            job = Job.__new__(Job)
            job._open(JobOptions(ranks=_LAUNCHED, timeout=600))
            _default = job
        return _default


def rank() -> int:
    """This process's number among the launcher's ranks, from 0."""
    return default_job().rank


def size() -> int:
    """The number of ranks that the launcher started, or 1."""
    return default_job().size


@atexit.register
def _close_jobs() -> None:
    """A rank that dies of an exception of its own must not wait for the others, who wait for it."""
    uncaught = getattr(sys, "last_value", None)
    own = [job for job in _open_jobs if job._process == os.getpid() and not job._has_lost_mpi()]
    for job in own:
        if job.size > 1 and not any(j.size > 1 and j._all_ranks_have(uncaught) for j in own):
            status = 128 + signal.SIGINT if isinstance(uncaught, KeyboardInterrupt) else 1
            job._abort(f"rank {job.rank} ends the job, after its {type(uncaught).__name__}", status)
    for job in reversed(own):
        job.close()
