"""weft.train and weft.run from a process without a launcher."""

import json
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import networks
import reference
import weft
from command import save_inputs, weights_of
from reference import assert_close, assert_same_weights

NETWORK, DATA = networks.perceptron(), networks.classes(12)
FLAGS = {"data": Path("data.npz"), "loss": "cross-entropy", "device": "cpu"}


@pytest.fixture(autouse=True)
def inputs(in_own_folder):
    save_inputs(NETWORK, DATA)


def test_keywords_become_flags(capfd):
    adam = reference.Optimizer("adam", 0.1, betas=(0.5, 0.7))
    frozen = ["first.bias", "second.bias"]
    expected = reference.train(
        NETWORK, DATA, reference.batches(range(12), 5), optimizer=adam, frozen=frozen
    )
    flags = {"lr": 0.1, "betas": (0.5, 0.7), "freeze": frozen, "batch": 5, "steps": None}
    flags |= {"shuffle": False, "resume": False, "keep_best": True, "parallel": {"data": 2}}
    flags |= {"metric": ["top5", "perplexity"]}
    named = dict.fromkeys(DATA, "data.npz")
    trained = weft.train("model.onnx", out=":", ranks=2, val_data=named, **FLAGS, **flags)
    y = NETWORK.forward(expected.weights[-1], DATA["x"], None)
    assert_same_weights(weights_of(trained.model), expected.weights[-1])
    assert_close(trained.loss, expected.losses[-1])
    assert_close(trained.val_loss, reference.cross_entropy(y, DATA["label"]))
    assert_close(trained.val_accuracy, np.mean(y.argmax(1) == DATA["label"]))
    assert_close([trained.val_top5, trained.val_perplexity], [1, np.exp(trained.val_loss)])
    assert (trained.val_f1, trained.val_auc, trained.val_mae) == (None, None, None)
    assert Path(":/best.onnx").exists()
    assert "step 3/3" in capfd.readouterr().err

    outputs = weft.run(trained.model, data=["data.npz"], out="y.npz", batch=5, device="cpu")
    assert_close(np.load(outputs)["y"], y)


def test_keywords_override_a_config_even_with_false_or_nothing():
    kept = {"model": "model.onnx", "data": ["data.npz"], "loss": "cross-entropy", "lr": 0.1}
    kept |= {"val-data": ["data.npz"], "device": "cpu", "no-shuffle": True}
    overridden = {"out": "run", "batch": 2, "keep-best": True, "freeze": ["*"], "overwrite": True}
    Path("c.json").write_text(json.dumps(kept | overridden))
    trained = weft.train(config="c.json", batch=5, lr=None, keep_best=False, freeze=[])
    adam = reference.Optimizer("adam", 0.1)
    expected = reference.train(NETWORK, DATA, reference.batches(range(12), 5), optimizer=adam)
    assert_same_weights(weights_of(trained.model), expected.weights[-1])
    assert json.loads(Path("run/weft-config.json").read_text()) == kept | {"version": 1, "batch": 5}
    with pytest.raises(weft.Refused, match="already holds a run"):
        weft.train(config="c.json", overwrite=False)

    Path("c.json").write_text(json.dumps(kept | {"gpus": 999}))
    with pytest.raises(weft.Refused, match=r"gpus=999(: |, but this host shows)"):
        weft.train(config="c.json", out="other")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"overwrit": False}, "did you mean --overwrite"),
        ({"resume": "no"}, "resume: found 'no', expected True or False"),
        ({"data": DATA}, "data: found a ndarray, expected a path; save arrays"),
        ({"config": "absent.json"}, "absent.json: No such file"),
        ({"ranks": 0}, "ranks: found 0"),
    ],
)
def test_refusals(flags, message):
    with pytest.raises(weft.Refused, match=message):
        weft.train("model.onnx", out="run", **FLAGS | flags)
    assert not Path("run").exists()


def test_ctrl_c_writes_a_checkpoint_on_two_ranks():
    def interrupt():
        while not Path("run/metrics.jsonl").exists() and not ended.is_set():
            time.sleep(0.01)
        if not ended.is_set():
            os.kill(os.getpid(), signal.SIGINT)

    ended, handler = threading.Event(), signal.getsignal(signal.SIGINT)
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt, match="--resume"):
            weft.train("model.onnx", out="run", ranks=2, steps=10**9, max_time=60, **FLAGS)
    finally:
        ended.set()
    assert signal.getsignal(signal.SIGINT) is handler
    assert not Path("run/model.onnx").exists()
    with weft.Model("model.onnx", DATA, loss="cross-entropy") as model:
        assert model.restore("run") > 0
