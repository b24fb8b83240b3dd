"""The losses' options, added terms and chosen outputs, on a caller's tensors."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import loss_terms
import networks
import records
import weft
from loss_terms import bce, cross_entropy, huber, in_float64
from networks import normal
from reference import IGNORED, assert_close, assert_same_weights

HEADS = loss_terms.heads()
MODEL, DATA = HEADS.model.SerializeToString(), loss_terms.samples(9)

# Every axis of the output but the samples' has 3 entries, so only its layer shows the classes'.
IMAGES, WEIGHTS = normal(4, 2, 3), (0.01, 0.05, 0)
HARD = np.array([[0, 1, 2], [IGNORED, 1, 0], [2, 2, IGNORED], [1, 0, 0]])
SOFT = np.exp(normal(4, 3, 3)) / np.exp(normal(4, 3, 3)).sum(1, keepdims=True)
CE = {"loss": "cross-entropy"}
CASES = [
    ({"loss": "l1"}, SOFT, lambda y, t: abs(y - t).mean()),
    ({"loss": "huber"}, SOFT, huber),
    ({"loss": "huber", "huber_delta": 0.3}, SOFT, lambda y, t: huber(y, t, 0.3)),
    ({"loss": "bce", "pos_weight": 2.5}, SOFT, lambda y, t: bce(y, t, 2.5)),
    ({"loss": "bce", "pos_weight": (1, 5, 0)}, SOFT, lambda y, t: bce(y, t, np.c_[[1, 5, 0]])),
    *(
        (CE | flags, label, lambda y, t, options=options: cross_entropy(y, t, *options))
        for label in (HARD, SOFT)
        for flags, options in [
            ({"class_weights": WEIGHTS}, (WEIGHTS, 0)),
            ({"label_smoothing": 0.2}, (1, 0.2)),
            ({"class_weights": WEIGHTS, "label_smoothing": 0.2}, (WEIGHTS, 0.2)),
        ]
    ),
]


def assert_gradients(model, batch, weights, measure):
    loss, gradients = model.gradients(batch)
    weights = in_float64(weights)
    assert_close(loss, measure(weights))
    assert_same_weights(gradients, loss_terms.gradients(measure, weights))


def convolution(ending="Identity", **attributes):
    nodes = [
        make_node("Conv", ["x", "w"], ["sum"]),
        make_node(ending, ["sum"], ["y"], **attributes),
    ]
    return networks.assemble(nodes, [2, 3], [3, 3], {"w": normal(3, 2, 1)})


@pytest.mark.parametrize(("flags", "label", "formula"), CASES)
def test_losses_and_their_options(flags, label, formula):
    forms = [convolution()]
    if flags["loss"] == "cross-entropy":
        forms.append(convolution("Softmax", axis=1))
    for network in forms:
        with weft.Model(network.model.SerializeToString(), (IMAGES, label), **flags) as model:
            assert_gradients(
                model,
                (IMAGES, label),
                network.weights,
                lambda w: formula(np.einsum("nct,kc->nkt", IMAGES, w["w"][..., 0]), label),
            )


def test_a_batch_whose_classes_weigh_nothing_has_no_loss():
    batch, flags = (IMAGES, np.full((4, 3), 2)), {"class_weights": WEIGHTS, "label_smoothing": 0.2}
    with weft.Model(convolution().model.SerializeToString(), batch, **CE, **flags) as model:
        loss, gradients = model.gradients(batch)
    assert loss == 0
    assert not gradients["w"].any()


@pytest.mark.parametrize("micro_batches", [1, 3])
def test_added_terms_by_name_and_by_position(micro_batches):
    flags = {"class_weights": loss_terms.CLASS_WEIGHTS, "label_smoothing": loss_terms.SMOOTHING}
    flags |= {"add_loss": loss_terms.ADDED, "micro_batches": micro_batches}
    with weft.Model(MODEL, DATA, **CE, **flags) as model:
        for batch in (DATA, tuple(DATA.values())):
            assert_gradients(model, batch, HEADS.weights, lambda w: loss_terms.total(w, DATA))
            assert len(model.run(batch)) == 5
        with pytest.raises(weft.Refused, match=r'"side" holds 2 .*"chances" has classes 0 to 1'):
            model.step(DATA | {"side": np.full(9, 2)})
        with pytest.raises(weft.Refused, match='lacks "mass"'):
            model.step({name: x for name, x in DATA.items() if name != "mass"})
        with pytest.raises(weft.Refused, match="labels of each term"):
            model.step(tuple(DATA.values())[:-1])


def test_a_terms_label_may_be_an_input_and_is_normalized_as_that():
    network, x = networks.linear(normal(4, 4)), normal(6, 4)
    flags = {"loss": "output:y", "add_loss": "mse,label=x", "normalize": "x=1,2"}
    z = (x - 1) / 2
    with weft.Model(network.model.SerializeToString(), x, **flags) as model:
        assert_gradients(
            model, x, network.weights, lambda w: (z @ w["w"] + (z @ w["w"] - z) ** 2).mean()
        )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (CE | {"class_weights": (1, 2)}, "has 2 numbers, but the output has 3 classes"),
        (CE | {"class_weights": (1, -2, 1)}, "has -2"),
        (CE | {"class_weights": (0, 0, 0)}, "all 0"),
        (CE | {"label_smoothing": 1.5}, "between 0 and 1"),
        (CE | {"pos_weight": 2}, "option of bce, but the loss is cross-entropy"),
        (CE | {"huber_delta": 2, "add_loss": "huber"}, "within an --add-loss"),
        ({"loss": "l1", "label_smoothing": 0.1}, "option of cross-entropy"),
        ({"add_loss": "mse"}, "inference only"),
        (CE | {"add_loss": "hubber"}, 'did you mean "huber"'),
        (CE | {"add_loss": "mse,output=sise"}, 'did you mean "size".*"hidden"'),
        (CE | {"add_loss": "mse,wieght=2"}, 'did you mean "weight"'),
        (CE | {"add_loss": "mse,weight=nan"}, "finite number"),
        (CE | {"add_loss": "mse,weight=1,weight=2"}, "twice"),
        (CE | {"add_loss": "cross-entropy,class-weights=1,2,3"}, "a list has colons"),
        (CE | {"add_loss": "output:balance,label=mass"}, "has no label"),
        (CE | {"add_loss": "mse,class-axis=1"}, "leave it out"),
        (CE | {"add_loss": "mse,output=size,label=gate"}, r'"gate" has shape \[9, 1\]'),
        ({"outputs": "sise"}, 'no output "sise".*"y", "hidden", "size"'),
    ],
)
def test_refusals(flags, message):
    with pytest.raises(weft.Refused, match=message):
        weft.Model(MODEL, {name: DATA[name] for name in ("x", "gate", "label")}, **flags)


def test_chosen_outputs_need_only_their_inputs():
    hidden = networks.hidden_layer(HEADS.weights, DATA["x"])
    labelled = {name: DATA[name] for name in ("x", "gate", "label")}
    for example, flags in ((DATA["x"], {}), (labelled, CE)):
        with weft.Model(MODEL, example, outputs=["size", "hidden"], **flags) as model:
            for batch in (DATA["x"], {"x": DATA["x"]}, labelled):
                found = model.run(batch)
                assert list(found) == ["hidden", "size"]
                assert_close(found["size"], hidden @ HEADS.weights["size.weight"])
    with pytest.raises(weft.Refused, match='lacks "gate"'):
        weft.Model(MODEL, {"x": DATA["x"]}, outputs="balance")


def test_a_requirement_on_an_input_that_is_left_out_is_passed_over():
    evaluation = [
        *records.at_least("", 2, "too few samples"),
        records.node("Shape", "other", "others", end=1),
        records.node("Equal", "rows others", "alike", {"requires": "unequal rows"}),
        records.node("Relu", "x", "y"),
        records.node("Add", "x other", "z"),
    ]
    ports = [[(name, records.FLOAT, ["n", 4]) for name in side] for side in (("x", "other"), "yz")]
    model = records.recorded(*ports, {}, evaluation, [records.node("Relu", "x", "t")], {"y": "t"})
    onnx.save(model, "model.onnx")
    with weft.Model("model.onnx", DATA["x"], outputs="y") as opened:
        assert_close(opened.run(DATA["x"])["y"], np.maximum(DATA["x"], 0))
        with pytest.raises(weft.Refused, match="too few samples"):
            opened.run(DATA["x"][:1])


def test_positive_weights_must_fit_the_columns():
    model = convolution().model.SerializeToString()
    with pytest.raises(weft.Refused, match=r"2 numbers.* 3 columns"):
        weft.Model(model, (IMAGES, SOFT), loss="bce", pos_weight=(1, 2))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_wide_layer_that_skips_ignored_rows(weighted):
    """Its sizes are past those at which the CPU sorts the labelled rows first."""
    network, x = networks.linear(normal(4, 1100)), normal(130, 4)
    label = np.where(np.arange(130) % 3, np.arange(130) * 8, IGNORED)
    weights = abs(normal(1100)).astype(np.float64) if weighted else np.ones(1100)
    smoothing = 0 if weighted else 0.2
    flags = {"class_weights": weights.tolist()} if weighted else {"label_smoothing": smoothing}
    with weft.Model(network.model.SerializeToString(), (x, label), **CE, **flags) as model:
        loss, gradients = model.gradients((x, label))
    w, direction = in_float64(network.weights)["w"], normal(4, 1100, seed=1).astype(np.float64)
    here, above, below = (
        cross_entropy(x @ (w + step * direction), label, weights, smoothing)
        for step in (0, 1e-6, -1e-6)
    )
    assert_close(loss, here)
    assert_close((gradients["w"] * direction).sum(), (above - below) / 2e-6)
