"""Functions, If, Loop, Scan, SequenceMap and optionals: values, gradients, saving and limits."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import reference
from command import assert_refused, save_inputs, train
from networks import normal
from reference import SGD_FLAGS, assert_close, batches
from written import assert_runs, assert_trains, network

ROWS = "(float[N, 3] x) => (float[N, 3] y)"
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
TRUE = "yes = Constant<value = bool {1}>()\n"
W = {"w": normal(3, 3) / 2}


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_branch_that_the_data_chooses_gives_its_gradient_and_no_nan(ranks):
    """The root of the negative batch, which takes the other branch, is NaN."""
    body = """
        lowest = ReduceMin<keepdims = 0>(x)
        zero = Constant<value = float {0}>()
        positive = Greater(lowest, zero)
        scaled = Mul(x, a)
        y = If(positive) <
            then_branch = first() => (float[N, 3] out) { out = Sqrt(scaled) },
            else_branch = second() => (float[N, 3] out) { out = MatMul(scaled, w) }>"""

    def forward(w, x):
        return np.sqrt(x * w["a"]) if x.min() > 0 else x * w["a"] @ w["w"]

    x = (1 + abs(normal(9, 3))) * np.float32([1, -1, 1]).repeat(3)[:, None]
    assert_trains(network(ROWS, body, W | {"a": np.float32([4, 5, 6])}, forward), x, 3, ranks)


def test_a_known_condition_picks_a_branch_and_the_other_may_be_unsupported():
    body = """
        rows = Shape<end = 1>(x)
        two = Constant<value_ints = [2]>()
        many = Greater(rows, two)
        y = If(many) <
            then_branch = first() => (float[N, 3] out) { out = MatMul(x, w) },
            else_branch = second() => (float[N, 3] out) { a = local.A(x)  out = local.B(a) }>"""
    assert_runs(network(ROWS, body, W, lambda w, x: x @ w["w"]), normal(4, 3))
    assert_refused(
        "run model.onnx --data data.npz --out z.npz --batch 2",
        ["unsupported operators: local.A (node a), local.B (node out)"],
    )


def test_a_loop_carries_stacks_and_counts():
    body = f"""{TRUE}
        trips = Constant<value = int64 {{3}}>()
        last, all = Loop(trips, yes, x) <body = step(int64 i, bool go, float[N, 3] h)
                => (bool on, float[N, 3] next, float[N, 3] kept) {{
            on = Identity(go)
            product = MatMul(h, w)
            next = Tanh(product)
            count = Cast<to = 1>(i)
            kept = Mul(next, count)
        }}>
        mean = ReduceMean<keepdims = 0>(all, first)
        y = Add(last, mean)"""

    def forward(w, x):
        states = [x := np.tanh(x @ w["w"]) for _ in range(3)]
        return x + (states[1] + 2 * states[2]) / 3

    net = network(ROWS, "first = Constant<value_ints = [0]>()" + body, W, forward)
    assert_trains(net, normal(5, 3), ranks=2)


def halving(trips, stacked=""):
    """Halves x w until it is small."""
    return f"""{TRUE}
        trips = Constant<value = int64 {{4}}>()
        start = MatMul(x, w)
        y{stacked} = Loop({trips}, yes, start) <body = step(int64 i, bool go, float[N, 3] h)
                => (bool on, float[N, 3] next, float[N, 3] h) {{
            half = Constant<value = float {{0.5}}>()
            next = Mul(h, half)
            size = ReduceL1<keepdims = 0>(next)
            on = Greater(size, half)
        }}>"""


def test_a_loop_that_the_data_ends_early():
    def forward(w, x):
        h = x @ w["w"]
        for _ in range(4):
            if abs(h := h / 2).sum() <= 0.5:
                break
        return h

    x = normal(9, 3) * np.float32([0.01, 0.4, 9]).repeat(3)[:, None]
    assert_trains(network(ROWS, halving("trips"), W, forward), x)


def test_a_scan_backwards_along_the_second_axis():
    body = """
        first = ReduceMean<keepdims = 0>(x, axis)
        last, y = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1],
                scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
                body = step(float[N, 3] h, float[N, 3] item) => (float[N, 3] s, float[N, 3] out) {
            product = MatMul(h, w)
            s = Add(product, item)
            out = Tanh(s)
        }>"""

    def forward(w, x):
        h = x.mean(1)
        return np.tanh(np.stack([h := h @ w["w"] + x[:, t] for t in (3, 2, 1, 0)][::-1], -1))

    signature = "(float[N, 4, 3] x) => (float[N, 3, 4] y)"
    net = network(signature, "axis = Constant<value_ints = [1]>()" + body, W, forward)
    assert_trains(net, normal(5, 4, 3))


def test_a_map_over_an_optional_sequence():
    body = """
        pieces = SplitToSequence<axis = 1>(x)
        maybe = Optional(pieces)
        nothing = Optional<type = float[1]>()
        there = OptionalHasElement(nothing)
        got = OptionalGetElement(maybe)
        mapped = SequenceMap(got, w) <body = each(float[N, 1] p, float[3] v) => (float[N, 3] out) {
            out = If(there) <then_branch = a() => (float[N, 3] r) { r = Add(p, v) },
                             else_branch = b() => (float[N, 3] r) { r = Mul(p, v) }>
        }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(mapped)"""
    signature = "(float[N, 2] x) => (float[N, 2, 3] y)"
    net = network(signature, body, {"w": normal(3)}, lambda w, x: x[..., None] * w["w"])
    assert_trains(net, normal(5, 2))


def test_functions_nest_and_take_attributes_and_defaults():
    functions = f"""
        {LOCAL} Layer<slope: float = 0.25>(x, w, bias) => (y) {{
            sum = Gemm(x, w, bias)
            y = LeakyRelu<alpha: float = @slope>(sum)
        }}
        {LOCAL} Twice<steep>(x, w) => (y) {{
            sum = local.Layer<slope: float = @steep>(x, w)
            y = local.Layer(sum, w)
        }}"""

    def forward(w, x):
        for slope in 0.75, 0.25, 0.25:
            x = np.maximum(x @ w["w"], slope * x @ w["w"])
        return x

    body = "sum = local.Twice<steep = 0.75>(x, w)  y = local.Layer(sum, w)"
    run = assert_trains(network(ROWS, body, W, forward, functions=functions), normal(5, 3))
    assert [f.name for f in onnx.load(run.folder / "model.onnx").functions] == ["Layer", "Twice"]


def test_initializers_of_subgraphs_train_and_are_saved_in_place():
    """Both branches call theirs "v"."""
    body = """
        total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value = float {0}>()
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = first() => (float[N, 3] out) { out = Mul(x, v) },
            else_branch = second() => (float[N, 3] out) { out = Add(x, v) }>"""
    net = network(ROWS, body, {}, lambda w, x: x * w["a"] if x.sum() > 0 else x + w["b"])
    net.weights = {"a": normal(3), "b": normal(3, seed=1)}
    for branch, array in zip(net.model.graph.node[-1].attribute, net.weights.values(), strict=True):
        branch.g.initializer.append(numpy_helper.from_array(array, "v"))
    x = abs(normal(6, 3)) * np.float32([1, -1]).repeat(3)[:, None]
    data = {"x": x, "label": normal(6, 3, seed=1)}
    run = train(net, data, f"--loss mse {SGD_FLAGS} --batch 3 --no-shuffle")
    trained = reference.train(net, data, batches(range(6), 3), "mse").weights[-1]
    saved = ReferenceEvaluator(str(run.folder / "model.onnx"))
    for rows in x[:3], x[3:]:
        assert_close(saved.run(None, {"x": rows})[0], net.forward(trained, rows, None))


def test_dropout_draws_anew_in_each_run_of_a_loop_and_is_off_once_saved():
    body = f"""{TRUE}
        trips = Constant<value = int64 {{2}}>()
        start = Mul(x, w)
        y = Loop(trips, yes, start) <body = step(int64 i, bool go, float[N, 4000] h)
                => (bool go, float[N, 4000] next) {{
            ratio = Constant<value = float {{0.5}}>()
            next = Dropout(h, ratio, yes)
        }}>"""
    ones = np.ones((1, 4000), np.float32)
    net = network("(float[N, 4000] x) => (float[N, 4000] y)", body, {"w": ones[0]})
    run = train(net, {"x": ones}, "--loss output:y --optimizer sgd --lr 1")
    assert abs((run.weights["w"] != 1).sum() - 1000) < 137  # five standard deviations
    saved = onnx.load(run.folder / "model.onnx").graph.node[-1].attribute[0].g
    assert list(saved.node[-1].input) == ["h", "ratio"]


ENDLESS = f"""{TRUE} y = Loop("", yes, x) <body = step(int64 i, bool go, float[N, 3] h)
    => (bool go, float[N, 3] h) {{ }}>"""
UNLIKE = """any = ReduceMax<keepdims = 0>(x)  c = Cast<to = 9>(any)  y = If(c) <
    then_branch = a() => (float[N, 3] x) { }, else_branch = b() => (float[3, 3] w) { }>"""
UNDEFINED = f"""{TRUE} y = If(yes) <then_branch = a() => (float[N, 3] r) {{ r = Neg(later) }},
    else_branch = b() => (float[N, 3] x) {{ }}>  later = Neg(x)"""
DOUBLING = "".join(
    f"{LOCAL} F{i}(x) => (y) {{ h = local.F{i + 1}(x)  y = local.F{i + 1}(h) }}" for i in range(30)
)


@pytest.mark.parametrize(
    ("body", "functions", "naming"),
    [
        (halving('""'), "", ["Loop node y", "depends on the data", "trip count"]),
        (halving("trips", ", all"), "", ["Loop node y", "the length of what it stacks"]),
        (ENDLESS, "", ["Loop node y", "limit of 131072 nodes"]),
        (UNLIKE, "", ["If node y", "[2, 3] or [3, 3]"]),
        (UNDEFINED, "", ["If node y", 'reads "later"']),
        ("y = local.F(x)", f"{LOCAL} F(x) => (y) {{ y = local.F(x) }}", ["calls itself"]),
        ("y = local.F0(x)", DOUBLING, ["limit of 262144 nodes"]),
    ],
    ids=["unbounded", "ragged", "endless", "unlike", "undefined", "recursive", "doubling"],
)
def test_what_cannot_be_planned_is_refused(body, functions, naming):
    save_inputs(network(ROWS, body, W, functions=functions), {"x": normal(2, 3)})
    assert_refused("run model.onnx --data data.npz --out y.npz", naming)
