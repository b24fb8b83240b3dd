"""What test_ranks.py starts under mpirun: the function that the argument names, on two ranks."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np

import weft

DATA = dict(np.load("data.npz"))
SGD = {"loss": "cross-entropy", "optimizer": "sgd", "lr": 0.3, "device": "cpu"}
RANK = weft.rank()
OWN = {name: array[9:] if RANK else array[:9] for name, array in DATA.items()}


def error_of(call, *arguments, **flags):
    try:
        call(*arguments, **flags)
    except BaseException as error:
        return f"{type(error).__name__}: {error}"
    return None


def interrupt_once_training():
    while not Path("stopped/metrics.jsonl").exists():
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)


def slowly_fail():
    time.sleep(0.6)  # until rank 0 has said once that it is busy
    raise ValueError("only rank 0 knows")


def together():
    errors = []
    with weft.Model("model.onnx", OWN, **SGD) as model:
        losses = [model.step(OWN)]
        errors.append(error_of(model.step, OWN | {"x": "text"} if RANK else OWN))
        errors.append(error_of(model.step, OWN | {"label": OWN["label"] + 3 * RANK}))
        if (child := os.fork()) == 0:  # as a DataLoader's worker, but with all exit handlers
            sys.exit(0 if "forked process" in error_of(model.step, OWN) else 1)
        assert os.waitpid(child, 0)[1] == 0
        losses.append(model.step(tuple(OWN.values())))
        np.savez(f"rank{RANK}.npz", losses=losses, **model.state_dict(), **model.run(OWN))
    with weft.Job(timeout=2) as job:
        errors.append(error_of(job._on_rank_zero, slowly_fail))

    files = {"data": "data.npz", **SGD}
    loss = weft.train("model.onnx", out="run", epochs=2, ranks=2, **files).loss
    errors.append(error_of(weft.train, "model.onnx", out="more", ranks=3, **files))
    if RANK:
        threading.Thread(target=interrupt_once_training, daemon=True).start()
    errors.append(error_of(weft.train, "model.onnx", out="stopped", steps=10**9, **files))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert error_of(signal.raise_signal, signal.SIGINT) == "KeyboardInterrupt: "
    assert weft.default_job().all_gather((errors, loss)) == [(errors, loss)] * 2
    if RANK == 0:
        print(loss, *errors, sep="\n")
    weft.train("absent.onnx", out="absent", **files)


def chooses_its_mesh():
    with weft.Model("model.onnx", OWN, **SGD | {"lr": 0, "loss": "output:y"}) as model:
        np.savez(f"rank{RANK}.npz", loss=model.step(OWN), y=model.run(OWN)["y"])


def step_while_rank_one(leave):
    with weft.Model("model.onnx", OWN, **SGD) as model:
        model.step(OWN)
        if RANK:
            leave()
        model.step(OWN)


def raises():
    step_while_rank_one(lambda: 1 / 0)


def is_interrupted():
    step_while_rank_one(lambda: signal.raise_signal(signal.SIGINT))


def exits():
    step_while_rank_one(sys.exit)


globals()[sys.argv[1]]()
