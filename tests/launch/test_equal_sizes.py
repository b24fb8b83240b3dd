"""Seeded random models whose batch, positions, channels and classes are all equally many.

Each model tracks what its axes mean, so NumPy's result follows one formula for any sizes. weft must
give it when they are all equal, and when they all differ.
"""

from dataclasses import dataclass, field

import numpy as np
import pytest

from command import train, weft
from reference import SGD, SGD_FLAGS, assert_close, gradient_of
from written import ints, network, softmax

# n: samples of a batch, h and w: positions, c: channels, which the last layer makes k classes.
EQUAL = dict.fromkeys("nhwck", 3)
UNEQUAL = dict(zip("nhwck", (2, 3, 4, 5, 6), strict=True))


@dataclass
class Model:
    sizes: dict
    axes: str
    random: np.random.Generator
    lines: list = field(default_factory=list)
    steps: list = field(default_factory=list)  # each takes the weights and a tensor
    weights: dict = field(default_factory=dict)

    def add(self, text, step):
        count = len(self.lines)
        self.lines.append(text.format(x=f"t{count}", y=f"t{count + 1}", own=f"own{count}"))
        self.steps.append(step)

    def order(self, axes):
        order = [self.axes.index(axis) for axis in axes]
        self.add(f"{{y}} = Transpose<perm = {order}>({{x}})", lambda _, x: x.transpose(order))
        self.axes = axes

    def shuffle(self):
        self.order("".join(self.random.permutation(list(self.axes))))

    def layer(self, features):
        """From the channels to `features`, by a product or a convolution."""
        name, rest = f"w{len(self.weights)}", self.axes.replace("c", "")
        shape = (self.sizes["c"], self.sizes[features])
        values = np.random.default_rng(len(self.weights)).normal(size=shape).astype(np.float32)
        if len(rest) > 1 and self.random.random() < 0.5:
            self.order("nc" + rest.replace("n", ""))
            self.weights[name] = values.T.reshape(values.T.shape + (1,) * (len(rest) - 1)).copy()
            self.add(
                f"{{y}} = Conv({{x}}, {name})",
                lambda w, x: np.einsum("kc,nc...->nk...", w[name].reshape(shape[::-1]), x),
            )
        else:
            self.order(rest + "c")
            self.weights[name] = values
            self.add(f"{{y}} = MatMul({{x}}, {name})", lambda w, x: x @ w[name])
        self.axes = self.axes.replace("c", features)

    def along(self, axis, kind):
        at = self.axes.index(axis)
        text, step = {
            "Tanh": ("{y} = Tanh({x})", lambda _, x: np.tanh(x)),
            "CumSum": (
                f"{{own}} = Constant<value_int = {at}>() {{y}} = CumSum({{x}}, {{own}})",
                lambda _, x: x.cumsum(at),
            ),
            "Centre": (
                ints("{own}", at) + "{own}m = ReduceMean({x}, {own}) {y} = Sub({x}, {own}m)",
                lambda _, x: x - x.mean(at, keepdims=True),
            ),
            "Softmax": (
                f"{{y}} = Softmax<axis = {at}>({{x}})",
                lambda _, x: softmax(x.swapaxes(at, -1)).swapaxes(at, -1),
            ),
        }[kind]
        self.add(text, step)

    def forward(self, weights, x):
        for step in self.steps:
            x = step(weights, x)
        return x


def random_model(seed, sizes):
    """Returns it, its input's axes, and whether it ends in a softmax."""
    random = np.random.default_rng(seed)
    first = "n" + "".join(random.permutation(list("chw"[: random.integers(2, 4)])))
    model = Model(sizes, first, random)
    model.layer("c")
    model.along("h", random.choice(["Tanh", "CumSum", "Centre"]))
    model.shuffle()
    model.layer("k")
    model.along("h", random.choice(["Tanh", "CumSum", "Centre"]))
    if normalized := random.random() < 0.4:
        model.along("k", "Softmax")
    model.shuffle()
    return model, first, normalized


@pytest.mark.parametrize("sizes", [EQUAL, UNEQUAL], ids=["equal", "unequal"])
@pytest.mark.parametrize("seed", range(16))
def test_equal_sizes_give_the_result_of_unequal_ones(seed, sizes):
    model, first, normalized = random_model(seed, sizes)
    random, batch = np.random.default_rng(seed), sizes["n"]
    shape = [sizes[axis] for axis in first[1:]]
    x = random.normal(size=[batch * batch, *shape]).astype(np.float32)
    labelled = "n" + model.axes.replace("n", "")  # the output's axes, with the samples first
    classes = random.integers(0, sizes["k"], [len(x), *(sizes[a] for a in labelled if a in "hw")])
    one_hot = np.moveaxis(np.eye(sizes["k"], dtype=np.float32)[classes], -1, labelled.index("k"))

    def loss(weights):
        y = np.einsum(f"{model.axes}->{labelled}", model.forward(weights, x[:batch]))
        y = np.moveaxis(y, labelled.index("k"), -1)
        p = y if normalized else softmax(y)
        return -np.log(np.take_along_axis(p, classes[:batch, ..., None], -1)).mean()

    declared = ", ".join(["n", *map(str, shape)])
    body = "\n".join(["t0 = Identity(x)", *model.lines, f"y = Identity(t{len(model.lines)})"])
    net = network(f"(float[{declared}] x) => (float[] y)", body, model.weights)
    data = {"x": x, "label": one_hot if seed % 3 == 0 else classes}
    ranks = 2 if seed % 8 == 7 else None
    flags = f"--loss cross-entropy {SGD_FLAGS} --batch {batch} --steps 1 --no-shuffle"
    run = train(net, data, flags, ranks)

    weights = {name: array.astype(np.float64) for name, array in model.weights.items()}
    assert_close(run.column("loss"), [loss(weights)])
    for name, array in weights.items():
        assert_close(run.weights[name], array - SGD.lr * gradient_of(lambda: loss(weights), array))
    weft(f"run model.onnx --data data.npz --out y.npz --batch {batch}", ranks)
    assert_close(np.load("y.npz")["y"], model.forward(weights, x))
