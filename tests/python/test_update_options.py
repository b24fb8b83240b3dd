"""Groups, Muon, the gradients' norm and the moving average of a weft.Model, against NumPy."""

import numpy as np
import pytest

import networks
import reference
import test_untaken_branches as branches
import weft
from command import weights_of
from networks import normal
from reference import Optimizer, assert_close, assert_same_weights, batches
from update_reference import LOOKUPS, averaged, lookups, muon, train
from written import network

NETWORK = lookups()
MODEL = NETWORK.model.SerializeToString()
STEPS = [range(6), range(6, 10), range(2, 8)]


def rows_of(data, rows):
    return {name: array[rows] for name, array in data.items()}


def opened(**flags):
    return weft.Model(MODEL, LOOKUPS, loss="cross-entropy", **flags)


def average_of(model):
    model.save("ema.onnx", ema=True)
    return weights_of("ema.onnx")


def test_groups_apply_in_order_and_keep_their_rates():
    groups = ["up.*:lr=0.5,weight-decay=0.3", "*.bias:weight-decay=0", "onnx::*:lr=0.2"]
    optimizers = {
        "up.bias": Optimizer(lr=0.5),
        "up.weight": Optimizer(lr=0.5, decay=0.3),
        "onnx*": Optimizer(lr=0.2, decay=0.1),
        "table": Optimizer(lr=0),
    }
    expected = train(NETWORK, LOOKUPS, STEPS, optimizers, factors=[0.5, 1, 1])
    with opened(optimizer="sgd", lr=0, weight_decay=0.1, group=groups, warmup=2) as model:
        losses = [model.step(rows_of(LOOKUPS, rows)) for rows in STEPS[:2]]
        assert_same_weights(model.state_dict(), expected.weights[1])
        assert np.isnan(model.grad_norm)
        model.set_lr(1)
        losses.append(model.step(rows_of(LOOKUPS, STEPS[2])))
        found = model.state_dict()
    assert_close(losses, expected.losses)
    assert_close(found.pop("table")[6], 0.9 * NETWORK.weights["table"][6])  # never looked up
    assert_same_weights(expected.weights[2], found)


def test_muon_with_clipping_a_group_and_an_average():
    adamw = Optimizer("adamw", 0.05, decay=0.1)
    optimizers = {"up.bias": adamw, "table": adamw, "up.weight": muon(0.1, 0), "*": muon(0.05)}
    expected = train(NETWORK, LOOKUPS, STEPS, optimizers, clip=0.2)
    groups = ["*:optimizer=adamw", "[uo]*:optimizer=muon", "up.weight:lr=0.1,weight-decay=0"]
    with opened(optimizer="muon", lr=0.05, clip_norm=0.2, ema=0.6, group=groups) as model:
        assert_same_weights(average_of(model), NETWORK.weights)
        for step, rows in enumerate(STEPS):
            assert_close(model.step(rows_of(LOOKUPS, rows)), expected.losses[step])
            assert_close(model.grad_norm, expected.norms[step])
        assert_same_weights(model.state_dict(), expected.weights[-1])
        assert_same_weights(average_of(model), averaged(expected.weights, 0.6))


def test_the_average_of_rows_that_a_lazy_update_leaves_alone():
    history = []
    with opened(optimizer="adam", lr=0.1, sparse_update="lazy", ema=0.5) as model:
        for rows in [0, 1], [2, 3], [0, 4], [6, 7]:
            model.step(rows_of(LOOKUPS, rows))
            history.append(model.state_dict())
        assert_same_weights(average_of(model), averaged(history, 0.5))


def test_a_failed_step_changes_nothing_and_buffers_are_not_averaged():
    net, data = networks.normalized(), networks.classes(6)
    flags = {"loss": "mse", "optimizer": "muon", "lr": 0.1, "ema": 0.5, "clip_norm": 1}
    data["label"] = normal(6, 3)
    found = []
    for fails in False, True:
        with weft.Model(net.model.SerializeToString(), data, **flags) as model:
            history = []
            for _ in range(3):
                if fails:
                    with pytest.raises(weft.Error, match="the loss is infinite"):
                        model.step(data | {"label": np.full((6, 3), 1e30, np.float32)})
                    assert np.isnan(model.grad_norm)
                model.step(data)
                history.append(model.state_dict())
            found.append(average_of(model))
    statistics = {name: history[-1][name] for name in ("running_mean", "running_var")}
    assert_same_weights(found[1], averaged(history, 0.5) | statistics)
    assert all(np.array_equal(found[0][name], found[1][name]) for name in net.weights)


@pytest.mark.parametrize("form", [branches.nested, branches.by_shape])
def test_a_weight_that_sits_a_step_out_is_only_averaged(form):
    body, forward, names = form()
    weights = {name: normal(2, 2, seed=seed) / 2 for seed, name in enumerate(names)}
    net = network(branches.ROWS, body, weights, forward)
    data = {"x": branches.X, "label": normal(24, 2, seed=9)}
    steps = batches(range(23), 4) + batches(range(8), 4)
    # The example must train every weight that has a state.
    optimizer = muon(0.1) if form is branches.nested else Optimizer(lr=0.1)
    history = [branches.as_pytorch(net, data, steps[: n + 1], optimizer) for n in range(len(steps))]
    flags = {"loss": "mse", "optimizer": optimizer.kind, "lr": 0.1, "ema": 0.7}
    source, example = net.model.SerializeToString(), rows_of(data, steps[0])
    with weft.Model(source, example, **flags) as model:
        for rows in steps:
            model.step(rows_of(data, rows))
        model.checkpoint("run")
    with weft.Model(source, example, **flags) as model:
        model.restore("run")
        assert_same_weights(model.state_dict(), history[-1])
        assert_same_weights(average_of(model), averaged(history, 0.7))


def test_a_parameter_that_pytorch_stores_inputs_first_is_taken_so():
    """As in x @ self.w. Only a weight that has lost its name was transposed by the exporter."""
    data = {"x": normal(8, 2), "label": normal(8, 5)}
    for name, outputs_first in ("fc.weight", np.asarray), ("onnx::MatMul_3", np.transpose):
        net = networks.linear(normal(2, 5))
        net.model.producer_name = "pytorch"
        net.model.graph.initializer[0].name = net.model.graph.node[0].input[1] = name
        weight = net.weights["w"].astype(np.float64)
        gradient = reference.gradient_of(
            lambda w=weight: reference.LOSSES["mse"](data["x"] @ w, data["label"]), weight
        )
        expected = muon(0.1).updated(outputs_first(weight), outputs_first(gradient), [0], 1, 0.1)
        source = net.model.SerializeToString()
        with weft.Model(source, data, loss="mse", optimizer="muon", lr=0.1) as model:
            model.step(data)
            assert_close(outputs_first(model.read(name)), expected)


def test_a_glob_finds_a_weight_that_the_exporter_renamed_or_is_refused():
    """The bias shows that onnx::MatMul_1 was a.weight. Nothing shows what onnx::MatMul_2 was."""
    names = {"first": "onnx::MatMul_1", "offset": "a.bias", "second": "onnx::MatMul_2"}
    weights = {"onnx::MatMul_1": normal(2, 3), "a.bias": normal(3), "onnx::MatMul_2": normal(3, 4)}
    net = network(
        "(float[N, 2] x) => (float[N, 4] y)",
        "p = MatMul(x, first)\n h = Add(offset, p)\n y = MatMul(h, second)",
        weights,
        lambda w, x: (x @ w["onnx::MatMul_1"] + w["a.bias"]) @ w["onnx::MatMul_2"],
    )
    net.model.producer_name = "pytorch"
    for node in net.model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    source, data = net.model.SerializeToString(), {"x": normal(8, 2), "label": normal(8, 4)}
    flags = {"loss": "mse", "optimizer": "sgd", "lr": 0}

    def moved_by(*groups, source=source, **own):
        with weft.Model(source, data, group=groups, **flags | own) as model:
            model.step(data)
            return [name for name in weights if not np.array_equal(model.read(name), weights[name])]

    with pytest.raises(weft.Refused, match=r'whether --group "a\.\*" means "onnx::MatMul_2"'):
        moved_by("a.*:lr=1")
    assert moved_by("a.*:lr=1", "onnx::MatMul_2:lr=0") == ["onnx::MatMul_1", "a.bias"]
    assert moved_by("*.weight:lr=1", freeze="onnx::MatMul_2") == ["onnx::MatMul_1"]
    assert moved_by("*.bias:lr=1") == ["a.bias"]

    with pytest.raises(weft.Refused, match=r'whether --freeze "a\.\*" means "onnx::MatMul_2"'):
        moved_by(lr=1, freeze="a.*")
    with pytest.raises(weft.Refused, match=r'whether --train "a\.\*" means "onnx::MatMul_2"'):
        moved_by(lr=1, freeze="*", train="a.*")
    assert moved_by(lr=1, freeze="a.*", train="onnx::MatMul_2") == ["onnx::MatMul_2"]

    # The nodes' names show that the second product is in another module than "a".
    for node, module in zip(net.model.graph.node, "aab", strict=True):
        node.name = f"/{module}/{node.op_type}"
    scoped = net.model.SerializeToString()
    assert moved_by(source=scoped, lr=1, freeze="a.*") == ["onnx::MatMul_2"]
    assert moved_by(source=scoped, lr=1, freeze="*", train="a.*") == ["onnx::MatMul_1", "a.bias"]
    assert moved_by("a.*:lr=1", source=scoped) == ["onnx::MatMul_1", "a.bias"]
    with pytest.raises(weft.Refused, match=r'whether --group "b\.\*"'):
        moved_by("b.*:lr=1", source=scoped)

    net.model.graph.node[2].name = "/a_1/MatMul"  # a second call of "a"
    twice = {"source": net.model.SerializeToString(), "lr": 1, "train": "a.*"}
    with pytest.raises(weft.Refused, match="such as 'onnx::MatMul_2'"):
        moved_by(freeze="*", **twice)
    assert moved_by(freeze=["*", "onnx::*"], **twice) == ["onnx::MatMul_1", "a.bias"]

    net.model.graph.node[1].name = "/Add"  # no longer the bias of a Linear, so no name is recovered
    with pytest.raises(weft.Refused, match=r"such as 'onnx::\*'"):
        moved_by(freeze="*", **twice | {"source": net.model.SerializeToString()})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"group": "up.*"}, "needs a glob and a setting"),
        ({"group": "onnx::MatMul_7"}, "is not NAME=VALUE"),
        ({"group": "up.*:lr=1,"}, "is not NAME=VALUE"),
        ({"group": "up.*:momentum=1"}, 'has no "momentum"'),
        ({"group": "up.*:lr=1,lr=2"}, "lr is given twice"),
        ({"group": "up.*:lr=-1"}, "at least 0"),
        ({"group": "up.*:weight-decay=nan"}, "finite"),
        ({"group": "up.*:optimizer=adamw"}, "only under --optimizer muon"),
        ({"group": "down.*:lr=1"}, "matches no parameter"),
        ({"group": "table:lr=1", "freeze": "table"}, "only tensors that do not train"),
        ({"ema": 1}, "below 1"),
        ({"optimizer": "muon", "sparse_update": "lazy"}, "does not apply"),
    ],
)
def test_refusals(flags, message):
    with pytest.raises(weft.Refused, match=message):
        opened(**flags)


def test_a_restore_notices_the_average_and_a_groups_optimizer():
    flags = {"optimizer": "muon", "ema": 0.5}
    with opened(**flags) as model:
        model.step(LOOKUPS)
        model.checkpoint("averaged")
    with opened(optimizer="muon") as model:
        with pytest.raises(weft.Refused, match="keeps no moving average"):
            average_of(model)
        with pytest.raises(weft.Refused, match=r"--ema was 0\.5, and is now left out"):
            model.restore("averaged")
        model.step(LOOKUPS)
        model.checkpoint("plain")
    with opened(**flags) as model, pytest.raises(weft.Refused, match="--ema was left out"):
        model.restore("plain")
    other = opened(**flags, group="table:optimizer=adamw")
    with other, pytest.raises(weft.Refused, match="the optimizer that it had"):
        other.restore("averaged")
