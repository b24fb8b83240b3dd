"""weft.Model in one process, against training in NumPy."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import networks
import reference
import weft
from command import weights_of
from reference import assert_close, assert_same_weights
from weft._batches import Arguments, without_labels

NETWORK = networks.perceptron()
MODEL = NETWORK.model.SerializeToString()
DATA = networks.classes(12)
X, LABEL = DATA["x"], DATA["label"]
SGD = {"loss": "cross-entropy", "optimizer": "sgd", "lr": reference.SGD.lr}


class Foreign:
    """A tensor of another library, which speaks only DLPack."""

    def __init__(self, array):
        self.array = array
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_training_with_every_form_of_batch_and_of_flag():
    steps = [range(5), range(5, 12), range(3)]
    adamw = reference.Optimizer("adamw", 0.1, decay=0.2, betas=(0.5, 0.7), eps=1e-3)
    expected = reference.train(
        NETWORK, DATA, steps, optimizer=adamw, factors=[1, 1, 0.5], clip=0.3, frozen=["first.bias"]
    )
    onnx.save(NETWORK.model, "model.onnx")
    flags = {"lr": 0.1, "weight_decay": 0.2, "betas": (0.5, 0.7), "eps": 1e-3, "clip_norm": 0.3}
    flags |= {"freeze": "first.*", "train": ["*.weight"], "parallel": {"data": 1}, "seed": None}
    flags |= {"loss": "cross-entropy", "optimizer": "adamw", "normalize": {"x": (1, 2)}}
    x = 2 * X + 1
    with weft.Model(Path("model.onnx"), (x, LABEL), **flags) as model:
        losses = [model.step({"label": LABEL[:5].tolist(), "x": x[:5]})]
        losses.append(model.step([Foreign(x[5:]), Foreign(LABEL[5:])]))
        model.set_lr(0.05)
        losses.append(model.step((x[:3], LABEL[:3])))
        assert model.steps == 3
        assert list(model.state_dict()) == list(NETWORK.weights)
        assert_same_weights(model.state_dict(), expected.weights[-1])
        model.save("new/trained.onnx")
        model.checkpoint("run")
    assert_close(losses, expected.losses)
    assert_same_weights(weights_of("new/trained.onnx"), expected.weights[-1])
    with weft.Model(MODEL, DATA, **flags) as model:
        assert (model.restore("nothing"), model.restore("run"), model.steps) == (0, 3, 3)
        assert_same_weights(model.state_dict(), expected.weights[-1])


def test_results_outlive_later_calls_and_the_model():
    expected = reference.train(NETWORK, DATA, [range(12)])
    with weft.Model(MODEL, DATA, **SGD) as model:
        outputs = [model.run(X[first : first + 6]) for first in (0, 6)]
        loss, gradients = model.gradients(DATA)
        before = model.state_dict()
        model.step(DATA)
        model.write("second.bias", np.arange(3))
        assert_close(model.read("second.bias"), [0, 1, 2])
    assert list(outputs[0]) == ["y", "hidden"]
    joined = np.concatenate([np.from_dlpack(each["y"]) for each in outputs])
    assert_close(joined, NETWORK.forward(NETWORK.weights, X, None))
    assert_close(loss, expected.losses[0])
    assert_same_weights(before, NETWORK.weights)
    moved = {name: before[name] - SGD["lr"] * gradients[name] for name in before}
    assert_same_weights(moved, expected.weights[0])
    model.close()
    for call in (lambda: model.step(DATA), model.state_dict, lambda: model.steps):
        with pytest.raises(weft.Refused, match="the model is closed"):
            call()


def test_arrays_of_any_layout():
    unaligned = np.frombuffer(b"?" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    forms = [X[::-2], np.asfortranarray(X), X.astype(">f8"), X.astype(np.float16), X > 0, unaligned]
    forms += [np.broadcast_to(X[0], (3, 4)), Foreign(X.T.copy().T[::2])]
    with weft.Model(MODEL, X) as model:
        for form in forms:
            x = form.array if isinstance(form, Foreign) else form.astype(np.float32)
            assert_close(model.run(form)["y"], NETWORK.forward(NETWORK.weights, x, None))
        with pytest.raises(weft.Refused, match="without `loss`, so it is for inference only"):
            model.step(DATA)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"momentun": 0.9}, 'no flag "momentun" .did you mean "momentum"'),
        ({"learning_rate": 1}, 'did you mean "lr"'),
        ({"optimizer": "adamm"}, 'optimizer: found .adamm. .did you mean "adam'),
        ({"lr": float("nan")}, "lr: found nan, expected a finite number"),
        ({"threads": 2**32 + 1}, "threads: .* from 0 to 2147483647"),
        ({"seed": 1.5}, "seed: found 1.5, expected a whole number"),
        ({"betas": [0.9]}, "betas: .* two numbers"),
        ({"parallel": "data=1,data=1"}, "parallel: .* expected auto"),
        ({"freeze": "first\0.bias"}, "freeze: .* NUL"),
        ({"loss": "output:y", "output": "hidden"}, "disagree"),
        ({"loss": "output:z"}, 'no output "z"'),
    ],
)
def test_wrong_flags(flags, message):
    with pytest.raises(weft.Refused, match=message):
        weft.Model(MODEL, DATA, **SGD | flags)


def test_a_refused_batch_changes_nothing():
    with weft.Model(MODEL, DATA, **SGD) as model:
        for batch, message in [
            (X, "1 unnamed tensor, but the model takes 1 input and then the label"),
            ((X, LABEL, X), "3 unnamed tensors"),
            ({"x": X}, 'lacks "label"'),
            ({"": X}, "name is empty"),
            ({"x": X, "label": LABEL + 3}, '"label" holds'),
            ({"x": X, "label": ["cat"] * 12}, '"label": its type is <U3'),
            ((X, None), "item 1 of the batch: it is None"),
            (iter(DATA.values()), "must be a dict of tensors"),
        ]:
            with pytest.raises(weft.Refused, match=message):
                model.step(batch)
        with pytest.raises(weft.Refused, match=r'did you mean "first\.bias"'):
            model.write("first.bais", X)
        assert model.steps == 0
        assert_same_weights(model.state_dict(), NETWORK.weights)


def test_a_modules_fixed_arguments_may_be_repeated_but_not_changed():
    arguments = Arguments({"x": X, "scale": 2, "mask": None}, by_position=True)
    assert [n for n, _ in arguments.name_tensors((X, 2, None, LABEL))] == ["x", "label"]
    assert [n for n, _ in arguments.name_tensors({"x": X, "scale": 2})] == ["x"]
    for batch in ({"x": X, "scale": 3}, {"x": X, "mask": X}, (X, 2, X)):
        with pytest.raises(weft.Refused, match="was fixed at"):
            arguments.name_tensors(batch)
    with pytest.raises(weft.Refused, match="pass a dict"):
        Arguments({"mask": X, "x": X}, by_position=False).name_tensors((X, X))
    assert [len(without_labels([X, LABEL], labels)) for labels in (["label"], [])] == [1, 2]
    with pytest.raises(weft.Refused, match='pass loss="output:loss"'):
        without_labels({"x": X, "labels": LABEL}, ["label"])
    arguments.check_same_as({"scale": 2, "mask": None})
    with pytest.raises(weft.Refused, match=r"but .*3.* on rank 0"):
        arguments.check_same_as({"scale": 3, "mask": None})


def test_threads_take_turns_and_may_close_under_each_other():
    expected = reference.train(NETWORK, DATA, [range(12)] * 8)
    with weft.Model(MODEL, DATA, **SGD) as model, ThreadPoolExecutor(4) as pool:
        assert_close(sorted(pool.map(model.step, [DATA] * 8)), sorted(expected.losses))
        calls = [pool.submit(model.close if i == 9 else lambda: model.run(X)) for i in range(20)]
    assert {str(call.exception()) for call in calls} == {"None", "the model is closed"}


def test_a_job_closes_its_models_and_the_collector_those_that_are_dropped(caplog):
    with weft.Job(alone=True) as job:
        assert (job.rank, job.size, job.all_gather("a")) == (0, 1, ["a"])
        kept = weft.Model(MODEL, X, job=job, loss="output:hidden")
        weft.Model(MODEL, X, job=job)
        gc.collect()
        assert len(job._models) == 1
    assert 'the loss does not use "second.weight"' in caplog.text
    with pytest.raises(weft.Refused, match="the model is closed"):
        kept.run(X)
    with pytest.raises(weft.Refused, match="the job is closed"):
        weft.Model(MODEL, X, job=job)


def test_the_package_needs_only_numpy():
    program = """
import sys
sys.modules.update(torch=None, onnx=None, onnxscript=None, mpi4py=None, typing_extensions=None)
import weft
print(weft.rank(), weft.size())
weft.export
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "0 1\n"
    assert "needs torch and onnx and onnxscript: install weft with its extra [torch]" in done.stderr
