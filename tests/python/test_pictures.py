"""Augmenting and normalizing a caller's pictures, against torchvision's definitions in NumPy."""

from itertools import product

import numpy as np
import pytest

import weft
from reference import IGNORED, assert_close
from written import ints, network

N, C, H, W = 96, 3, 3, 5  # as many channels as lines, so that sizes tell nothing
X = np.random.default_rng(0).integers(1, 256, (N, C, H, W), dtype=np.uint8)
MEAN, STD = np.array([120, 110, 100.5]), np.array([60, 50, 70])
NORMALIZE = {"x": (MEAN, tuple(STD.tolist()))}
PLACE = np.eye(N, dtype=np.float32)
CLASSES = {"loss": "cross-entropy", "class_axis": 1}
LAYERS = {
    "first": "h = Conv(x, eye)",
    "last": "t = Transpose<perm = [0, 3, 1, 2]>(x) c = Conv(t, eye)"
    " h = Transpose<perm = [0, 2, 3, 1]>(c)",
    "bytes": "f = Cast<to = 1>(x) h = Conv(f, eye)",
    "none": "h = Identity(x)",
}


def spy(layers="first", kind="float"):
    """y = x + seen[place], so that the gradient of `seen` shows each sample as it was fed."""
    shape = [H, W, C] if layers == "last" else [C, H, W]
    sizes = ", ".join(map(str, shape))
    eye = np.eye(C, dtype=np.float32).reshape(C, C, 1, 1)
    return network(
        f"({kind}[n, {sizes}] x, float[n, {N}] place) => (float[n, {sizes}] y)",
        f"{LAYERS[layers]} {ints('to', -1, *shape)}"
        "p = MatMul(place, seen) q = Reshape(p, to) y = Add(h, q)",
        {"eye": eye, "seen": np.zeros((N, C * H * W), np.float32)},
    ).model.SerializeToString()


def gradient(model, x, label, **flags):
    batch = {"x": x, "place": PLACE, "label": label}
    before = {name: array.copy() for name, array in batch.items()}
    with weft.Model(model, batch, **{"loss": "mse", **flags}) as opened:
        found = np.from_dlpack(opened.gradients(batch)[1]["seen"]).reshape(x.shape)
    assert all(np.array_equal(batch[name], before[name]) for name in batch)
    return found


def fed(x, how, model=None, **flags):
    augment = {"x": how, "label": "none"}
    return gradient(model or spy(), x, np.zeros(x.shape), augment=augment, **flags) * x.size / 2


def normalized(x):
    return (x - MEAN[:, None, None]) / STD[:, None, None]


def cropped(x, top, left, padding, fill=0):
    around = [(0, 0)] * (x.ndim - 2) + [(padding, padding)] * 2
    return np.pad(x, around, constant_values=fill)[..., top : top + H, left : left + W]


def flipped(x, flip):
    return x[..., ::-1] if flip else x


def resized(x, top, left, height, width, nearest=False):
    def matrix(size, start, length):
        centres = (np.arange(size) + 0.5) * length / size
        if nearest:
            return np.eye(size)[start + centres.astype(int)]
        at = start + np.clip(centres - 0.5, 0, length - 1)
        return np.maximum(0, 1 - abs(at[:, None] - np.arange(size)))

    return matrix(H, top, height) @ x @ matrix(W, left, width).T


BOXES = [
    (top, left, height, width)
    for height, width in product(range(1, H + 1), range(1, W + 1))
    for top, left in product(range(H - height + 1), range(W - width + 1))
]


def choices_of(pictures, transform, choices):
    """For each sample, the only one of `choices` that explains its picture."""
    errors = np.stack([abs(transform(*c) - pictures).max((1, 2, 3)) for c in choices], 1)
    assert (errors < 1e-3).sum(1).tolist() == [1] * N
    return [choices[i] for i in errors.argmin(1)]


def test_padding_comes_before_normalizing_and_a_mask_moves_along():
    how = ["pad-crop:1", "flip"]
    pictures = fed(X, how, normalize=NORMALIZE)
    choices = choices_of(
        pictures,
        lambda top, left, flip: normalized(flipped(cropped(X, top, left, 1), flip)),
        list(product(range(3), range(3), (False, True))),
    )
    assert len({choice[:2] for choice in choices}) == 9
    assert 30 < sum(choice[2] for choice in choices) < 66

    last = fed(np.moveaxis(X, 1, 3), how, spy("last"), normalize=NORMALIZE)
    assert_close(np.moveaxis(last, 3, 1), pictures)
    stated = {"x": (MEAN, STD, "channels-first")}
    assert_close(fed(X.astype(np.float32), how, spy("none"), normalize=stated), pictures)
    assert abs(fed(X, how, normalize=NORMALIZE, seed=1) - pictures).max() > 1

    mask = X[:, 0].astype(np.int64) % C
    both = {"x": how, "label": how}
    slope = gradient(spy(), np.zeros(X.shape), mask, **CLASSES, augment=both)
    moved = [
        flipped(cropped(m, *c[:2], 1, IGNORED), c[2]) for m, c in zip(mask, choices, strict=True)
    ]
    assert np.array_equal(np.where(slope.any(1), slope.argmin(1), IGNORED), moved)


def test_a_resized_crop_interpolates_pictures_and_not_classes():
    x, how = X.astype(np.float32), "resized-crop:0.3"
    pictures = fed(x, how)
    boxes = choices_of(pictures, lambda *box: resized(x, *box), BOXES)
    # The sizes to which areas from 4.5 on, with ratios from 3/4 to 4/3, can round.
    assert {box[2:] for box in boxes} == {(2, 2), (2, 3), (3, 2), (3, 3), (3, 4)}

    last = fed(np.moveaxis(x, 1, 3), how, spy("last"))
    assert_close(np.moveaxis(last, 3, 1), pictures)
    assert abs(fed(X, how, spy("bytes", "uint8")) - pictures).max() < 0.501
    target = gradient(spy(), 0 * x, x, augment={"x": how, "label": how})
    assert_close(target * -x.size / 2, pictures)

    picked = np.stack([resized(one, *box, nearest=True) for one, box in zip(x, boxes, strict=True)])
    assert_close(fed(x, f"{how},nearest"), picked)
    both = {"x": how, "label": how}
    slope = gradient(spy(), 0 * x, X[:, 0] % C, **CLASSES, augment=both)
    assert np.array_equal(slope.argmin(1), picked[:, 0] % C)


def test_transforms_apply_in_the_order_given():
    pictures = fed(X, "resized-crop,pad-crop:1,fill:300")
    errors = [
        abs(cropped(resized(X, *box), top, left, 1, fill=300) - pictures).max((1, 2, 3))
        for box, top, left in product(BOXES, range(3), range(3))
    ]
    assert np.min(errors, 0).max() < 1e-3


def test_only_training_augments_and_a_checkpoint_remembers_how():
    batch = {"x": X, "place": PLACE, "label": normalized(X)}
    flags = {"loss": "mse", "lr": 0, "normalize": NORMALIZE}
    with weft.Model(spy(), batch, **flags, augment=["x=flip", "label=none"]) as model:
        assert_close(np.from_dlpack(model.run(batch)["y"]), normalized(X))
        first = model.step(batch)
        model.checkpoint("run")
        second = model.step(batch)
        assert second != first
        assert model.restore("run") == 1
        assert model.step(batch) == second
        model.save("saved.onnx")
    with weft.Model("saved.onnx", batch) as model:
        assert_close(np.from_dlpack(model.run(batch)["y"]), normalized(X))
    flags["normalize"] = {"x": (MEAN, 60)}
    changes = (
        "--normalize was x=120:110:100.5,60:50:70, and is now x=120:110:100.5,60:60:60; "
        "--augment was x=flip, and is now left out"
    )
    with weft.Model(spy(), batch, **flags) as model, pytest.raises(weft.Refused, match=changes):
        model.restore("run")


@pytest.mark.parametrize("shape", [(700,), (2, 700), (1500, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_the_columns_of_a_table_and_the_features_of_a_sequence(shape, dtype):
    columns, random = shape[-1], np.random.default_rng(1)
    x = random.integers(0, 256, (3, *shape)).astype(dtype)
    mean, std = random.uniform(0, 255, columns), random.uniform(20, 90, columns)
    net = network(
        f"(float[n, {', '.join(map(str, shape))}] x) => (float[] y)",
        "y = MatMul(x, w)",
        {"w": np.eye(columns, dtype=np.float32)},
    )
    with weft.Model(net.model.SerializeToString(), {"x": x}, normalize={"x": (mean, std)}) as model:
        assert_close(np.from_dlpack(model.run({"x": x})["y"]), (x - mean) / std)


def test_a_norms_channels_and_a_linear_layers_features_leave_a_doubt():
    x, mean = np.random.default_rng(1).normal(size=(2, 3, 3)), np.array([1, 2, 3])
    ones = {name: np.ones(3, np.float32) for name in ("scale", "variance")}
    zeros = {name: np.zeros(3, np.float32) for name in ("bias", "mean")}
    model = network(
        "(float[n, 3, 3] x) => (float[] y)",
        "h = BatchNormalization<epsilon = 0.0>(x, scale, bias, mean, variance) y = MatMul(h, w)",
        {"w": np.eye(3, dtype=np.float32), **ones, **zeros},
    ).model.SerializeToString()
    with pytest.raises(weft.Refused, match="do not show which axis"):
        weft.Model(model, {"x": x}, normalize="x=1:2:3,1")
    with weft.Model(model, {"x": x}, normalize="x=1:2:3,1,channels-first") as opened:
        assert_close(np.from_dlpack(opened.run({"x": x})["y"]), x - mean[:, None])


@pytest.mark.parametrize(
    ("layers", "flags", "message"),
    [
        ("first", {"augment": "x=flip"}, "pass --augment label=flip .* or --augment label=none"),
        ("first", {"augment": ["x=flip,pad-crop:1", "label=flip"]}, "would not line up"),
        ("first", {"augment": "label=flip"}, 'moves "label" and no input'),
        ("first", {"augment": "plaice=flip"}, 'did you mean "place"'),
        ("first", {"augment": "place=flip"}, "no height and width"),
        ("first", {"augment": "x=flip", "loss": None}, "only in training"),
        ("first", {"augment": ["x=flip", "x=pad-crop:1"]}, "given twice"),
        ("first", {"augment": "x=flop"}, 'did you mean "flip"'),
        ("first", {"augment": "x=pad-crop:1.5"}, "whole number of pixels"),
        ("first", {"augment": "x=resized-crop:8"}, "least share of the area"),
        ("first", {"augment": "x=flip,fill:1"}, "leave out fill"),
        ("none", {"augment": "x=flip"}, 'add ",channels-first" for NCHW'),
        ("none", {"normalize": NORMALIZE}, "do not show which axis"),
        ("first", {"normalize": "x=1:2:3:4:5,1"}, "for 5 channels, but .* has 3, on axis 1"),
        ("first", {"normalize": "x=1:2:3,1:2"}, "3 means and 2 deviations"),
        ("first", {"normalize": "x=1:2:3,1:0:1"}, "positive STD"),
    ],
)
def test_refusals(layers, flags, message):
    with pytest.raises(weft.Refused, match=message):
        weft.Model(spy(layers), {"x": X, "place": PLACE, "label": X}, **{"loss": "mse", **flags})
