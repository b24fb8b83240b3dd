"""Randomness that is for training only ends with it, and samplers go on sampling."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import networks
from command import assert_refused, save_inputs, train, weft
from networks import normal
from reference import assert_close
from written import network

ROWS = "(float[N, 3] x) => (float[N, 3] y)"
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
W = {"w": normal(3, 3) / 2}
DATA = {"x": normal(6, 3), "label": normal(6, 3, seed=1)}
H = DATA["x"] @ W["w"]
STILL = "--loss mse --lr 0 --batch 4 --no-shuffle --val-data data.npz"
ALPHA = 1.7580993408473766
GAIN = ((ALPHA**2 * 0.25 + 1) * 0.75) ** -0.5
NUMBERS = {"keep": 0.75, "drop": 0.25, "inverse": 4 / 3, "zero": 0, "one": 1}
NUMBERS |= {"gain": GAIN, "jump": GAIN * ALPHA, "shift": GAIN * ALPHA * 0.25}

MASK = "u = RandomUniformLike(h)  b = Less(u, keep)  m = Cast<to = 1>(b) "
UNSCALED = MASK + "y = Mul(h, m)"
SCALED = MASK + "s = Div(m, keep)  y = Mul(h, s)"
NOISY = "n = RandomNormalLike(h)  s = Mul(n, drop)  y = Add(h, s)"
CLIPPED = "n = RandomNormalLike(h)  low = Neg(one)  s = Clip(n, low, one)  y = Add(h, s)"
SKIPS = """u = RandomUniform<shape: ints = []>()  b = Less(u, drop)
    y = If(b) <then_branch = a() => (float[N, 3] out) { out = Identity(x) },
               else_branch = c() => (float[N, 3] out) { out = Identity(h) }>"""
SHAKES = "u = RandomUniformLike(h)  v = Sub(one, u)  a = Mul(u, h)  b = Mul(v, x)  y = Add(a, b)"
LOG_NORMAL = "n = RandomNormalLike(h)  s = Exp(n)  y = Mul(h, s)"
RELATIVE = """n = RandomNormalLike(h)  axis = Constant<value_ints = [1]>()
    size = ReduceL2(h, axis)  level = Mul(size, drop)  s = Mul(level, n)  y = Add(h, s)"""
RANDOM_LEVEL = "u = RandomUniformLike(h)  n = RandomNormalLike(h)  s = Mul(u, n)  y = Add(h, s)"
COLUMNS = """u = RandomUniformLike(h)  three = Constant<value_float = 3.0>()  v = Mul(u, three)
    f = Floor(v)  at = Cast<to = 7>(f) """
VAE = "n = RandomNormalLike(h)  spread = Exp(h)  s = Mul(spread, n)  y = Add(h, s)"

# Each is from h to y, which in evaluation is h.
TRAINING_ONLY = {
    "stochastic depth": """rows = Shape<end = 1>(h)  unit = Constant<value_ints = [1]>()
        sizes = Concat<axis = 0>(rows, unit)  empty = ConstantOfShape(sizes)
        u = RandomUniformLike(empty)  rate = CastLike(keep, u)  b = Less(u, rate)
        m = CastLike(b, h)  s = Div(m, keep)  y = Mul(h, s)""",
    "floor": """u = RandomUniformLike(h)  v = Add(keep, u)  m = Floor(v)  s = Div(h, keep)
        y = Mul(s, m)""",
    "scaled afterwards": """u = RandomUniformLike(h)  b = Greater(u, drop)  m = Cast<to = 1>(b)
        s = Mul(m, h)  y = Mul(s, inverse)""",
    "where": "u = RandomUniformLike(h) b = Greater(keep, u) s = Div(h, keep) y = Where(b, s, zero)",
    "masked fill": """u = RandomUniformLike(h)  b = Less(u, drop)  s = Where(b, zero, h)
        y = Div(s, keep)""",
    "where of constants": """u = RandomUniformLike<low = -1.0>(h)  half = Sub(keep, drop)
        b = Less(u, half)  s = Where(b, inverse, zero)  y = Mul(h, s)""",
    "bernoulli": """sizes = Shape(h)  rates = Expand(drop, sizes)  d = Bernoulli(rates)
        m = Sub(one, d)  s = Mul(h, m)  y = Div(s, keep)""",
    "computed rate": """rate = Min(keep, one)  u = RandomUniformLike(h)  b = Less(u, rate)
        m = Cast<to = 1>(b)  s = Div(m, rate)  y = Mul(h, s)""",
    "sign": """u = RandomUniformLike(h)  v = Sub(keep, u)  d = Sign(v)  m = Relu(d)
        s = Div(m, keep)  y = Mul(h, s)""",
    "function": "y = local.Drop<rate = 0.75>(h)",
    "loop": f"""trips = Constant<value = int64 {{2}}>()  yes = Constant<value = bool {{1}}>()
        y = Loop(trips, yes, h) <body = step(int64 i, bool go, float[N, 3] g)
            => (bool on, float[N, 3] next) {{ on = Identity(go)  {MASK}  s = Div(m, keep)
                                              next = Mul(g, s) }}>""",
    "alpha dropout": MASK
    + """a = Mul(m, gain)  d = Sub(m, one)  e = Mul(d, jump)  c = Add(e, shift)  s = Mul(h, a)
        y = Add(s, c)""",
    "gaussian dropout": "n = RandomNormalLike(h)  v = Mul(n, drop)  s = Add(v, one)  y = Mul(h, s)",
    "blocks": """axis = Constant<value_ints = [1]>()  wide = Unsqueeze(h, axis)
        u = RandomUniformLike(wide)  b = Less(u, drop)  d = Cast<to = 1>(b)
        blocks = MaxPool<kernel_shape = [1]>(d)  kept = Sub(one, blocks)
        m = Squeeze(kept, axis)  share = ReduceMean(m)  tiny = Constant<value_float = 1e-7>()
        safe = Add(share, tiny)  s = Mul(h, m)  y = Div(s, safe)""",
}
DROP = f"""{LOCAL} Drop<rate>(a) => (c) {{ k = Constant<value_float: float = @rate>()
    u = RandomUniformLike(a)  b = Less(u, k)  s = Div(a, k)  z = Constant<value_float = 0.0>()
    c = Where(b, s, z) }}"""


def model_with(body, opset=18):
    used = {name: value for name, value in NUMBERS.items() if name in body}
    numbers = "".join(f"{k} = Constant<value = float {{{v}}}>()\n" for k, v in used.items())
    functions = DROP if "local." in body else ""
    return network(ROWS, f"{numbers} h = MatMul(x, w) {body}", W, opset=opset, functions=functions)


def output_of(path, flags="", ranks=None):
    weft(f"run {path} --data data.npz --out y.npz {flags}", ranks)
    return np.load("y.npz")["y"]


def is_random(path):
    text = onnx.printer.to_text(onnx.load(path))
    return "= Random" in text or "= Bernoulli" in text


def assert_saved_model_gives(path, expected):
    onnx.checker.check_model(path, full_check=True)
    assert not is_random(path)
    assert_close(ReferenceEvaluator(str(path)).run(None, {"x": DATA["x"]})[0], expected)
    assert_close(output_of(path, "--batch 4"), expected)


def assert_evaluates_to(net, expected, flags=""):
    run = train(net, DATA, f"{STILL} {flags}")
    assert_close(run.column("val_loss"), [np.mean((expected - DATA["label"]) ** 2)])
    assert_close(output_of("model.onnx", flags), expected)
    assert_saved_model_gives(run.folder / "model.onnx", expected)
    return run


@pytest.mark.parametrize("kind", TRAINING_ONLY)
def test_training_only_randomness_is_off_in_evaluation(kind):
    run = assert_evaluates_to(model_with(TRAINING_ONLY[kind]), H)
    without = [np.mean((H - DATA["label"])[rows] ** 2) for rows in (slice(4), slice(4, 6))]
    assert not np.allclose(run.column("loss"), without)


@pytest.mark.parametrize("kind", ["floor", "masked fill", "bernoulli", "where of constants"])
def test_training_keeps_at_the_rate(kind):
    """With h = 1 and labels of 0, the loss is the share that is kept, over keep squared."""
    net = model_with(TRAINING_ONLY[kind])
    net.model.graph.initializer[0].raw_data = np.eye(3, dtype="f").tobytes()
    data = {"x": np.ones((20000, 3), "f"), "label": np.zeros((20000, 3), "f")}
    [loss] = train(net, data, "--loss mse --lr 0 --batch 20000").column("loss")
    assert loss * 0.75**2 == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("opset", [9, 13])
def test_masks_are_saved_in_older_opsets(opset):
    assert_evaluates_to(model_with(SCALED, opset), H)


def test_a_random_slope_is_its_mean():
    body = "u = RandomUniformLike<low = 0.125, high = 0.375>(h)  y = PRelu(h, u)"
    assert_evaluates_to(model_with(body), np.where(H > 0, H, H / 4))


def test_the_exporters_record_settles_an_unscaled_drop_path():
    net = model_with(UNSCALED)
    [node] = [node for node in net.model.graph.node if node.op_type == "RandomUniformLike"]
    classes = "['Net', 'timm.layers.drop.DropPath', 'aten.bernoulli.p']"
    node.metadata_props.add(key="pkg.torch.onnx.class_hierarchy", value=classes)
    assert_evaluates_to(net, H)


@pytest.mark.parametrize(
    ("body", "how", "expected"),
    [
        (UNSCALED, "off", H),
        (UNSCALED, "mean", 0.75 * H),
        (NOISY, "off", H),
        (CLIPPED, "off", H),
        (SHAKES, "off", (H + DATA["x"]) / 2),
        (LOG_NORMAL, "off", H),
        (RELATIVE, "off", H),
        (RANDOM_LEVEL, "off", H),
        (SKIPS, "1", H),
        (SKIPS, "0", DATA["x"]),
    ],
    ids=[
        *("mask off", "mask mean", "noise", "clipped noise", "shake-shake", "log-normal"),
        *("relative noise", "random level", "no skip", "skip"),
    ],
)
def test_a_doubt_is_refused_until_a_flag_settles_it(body, how, expected):
    net = model_with(body)
    save_inputs(net, DATA)
    line = f"train model.onnx --data data.npz --out out {STILL}"
    assert_refused(line, [f"--eval-random {how}", "--eval-random on"])
    assert "draws as written" in weft("run model.onnx --data data.npz --out y.npz").stderr
    run = assert_evaluates_to(net, expected, f"--eval-random {how}")
    weft(f"export model.onnx --checkpoint {run.folder} --out exported.onnx")
    assert Path("exported.onnx").read_bytes() == (run.folder / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    "body",
    [
        COLUMNS + "y = GatherElements<axis = 1>(h, at)",
        COLUMNS + "i = Constant<value_ints = [0, 1, 2]>()  b = Less(i, at)  y = Where(b, zero, h)",
        """u = RandomUniformLike(h)  v = Sub(u, drop)  far = Abs(v)  b = Greater(far, drop)
        m = Cast<to = 1>(b)  y = Mul(h, m)""",
        """even = Constant<value = float[1, 3] {0, 0, 0}>()  flat = Constant<value_ints = [3]>()
        i = Multinomial<sample_size = 3>(even)  at = Reshape(i, flat)
        y = Gather<axis = 1>(h, at)""",
    ],
    ids=["random crop", "masked span", "cutout", "multinomial"],
)
def test_an_augmentation_is_not_taken_for_a_sampler(body):
    """Its mean would crop or mask at a fixed place, so `off` is not offered."""
    save_inputs(model_with(body), DATA)
    line = f"train model.onnx --data data.npz --out out {STILL}"
    assert_refused(line, ["a random subset or order", "--eval-random on"])
    assert_refused(f"{line} --eval-random off", ["cannot set so"])
    weft(f"{line} --eval-random on")


@pytest.mark.parametrize(
    ("body", "flags"),
    [
        (VAE, ""),
        ("n = RandomNormalLike(x)  s = Add(x, n)  guess = MatMul(s, w)  y = Sub(guess, n)", ""),
        ("n = RandomNormalLike(x)  y = MatMul(n, w)", ""),
        ("p = Sigmoid(x)  m = Bernoulli(p)  y = Mul(h, m)", ""),
        (COLUMNS + "e = GatherElements<axis = 1>(h, at)  t = MatMul(f, w)  y = Add(e, t)", ""),
        ("u = RandomUniformLike(h)  e = Log(u)  f = Neg(e)  g = Log(f)  y = Sub(h, g)", ""),
        (
            """both = Concat<axis = 1>(h, x)  mu, raw = Split<axis = 1, num_outputs = 2>(both)
            spread = Abs(raw)  n = RandomNormalLike(mu)  s = Mul(spread, n)  y = Add(mu, s)""",
            "",
        ),
        (NOISY, "--eval-random on"),
        (SCALED, "--eval-random u=on"),
    ],
    ids=[
        *("vae", "diffusion", "gan", "gate", "time step", "gumbel", "split vae"),
        *("noise by flag", "mask by flag"),
    ],
)
def test_samplers_train_and_stay_random(body, flags):
    same_rows = {name: np.repeat(array[:1], 16, 0) for name, array in DATA.items()}
    saved = train(model_with(body), same_rows, f"{STILL} {flags}").folder / "model.onnx"
    assert is_random(saved)
    y = output_of(saved, "--batch 8")
    assert not np.array_equal(y[:8], y[8:])
    weft(f"train {saved} --data data.npz --out further {STILL}")


def test_a_glob_overrides_a_decision_and_bad_flags_are_refused():
    assert_evaluates_to(model_with(VAE), H, "--eval-random 'n*=off'")
    line = "run model.onnx --data data.npz --out z.npz --eval-random"
    assert_refused(f"{line} q=off", ['"q" matches no random node'])
    assert_refused(f"{line} never", ["expected on, off, mean or a number"])
    save_inputs(model_with(SKIPS), DATA)
    assert_refused(f"{line} off", ["node u is a random choice"])


@pytest.mark.parametrize(
    ("first", "then"), [("--eval-random n=off", ""), ("", "--eval-random n=off")]
)
def test_a_resume_keeps_what_evaluation_computes(first, then):
    folder = train(model_with(VAE), DATA, f"{STILL} {first}").folder
    line = f"train model.onnx --data data.npz --out {folder} {STILL} --resume --epochs 2"
    assert_refused(f"{line} {then}", ["--eval-random", "n=off"])
    weft(f"export model.onnx --checkpoint {folder} --out exported.onnx")
    assert is_random("exported.onnx") == (not first)


def test_a_mask_is_saved_in_the_models_type_without_cast_like():
    body = """keep = Constant<value = double {0.75}>()  h = MatMul(x, w)  u = RandomUniformLike(h)
        b = Less(u, keep)  m = Cast<to = 11>(b)  s = Div(m, keep)  y = Mul(h, s)"""
    weights = {"w": W["w"].astype(np.float64)}
    net = network(ROWS.replace("float", "double"), body, weights, opset=13)
    saved = train(net, DATA, STILL).folder / "model.onnx"
    onnx.checker.check_model(saved, full_check=True)
    assert_close(output_of(saved), H)


def test_inspect_gives_the_decision():
    save_inputs(model_with(SCALED), DATA)
    assert "a mask that scales by its keep rate" in weft("inspect model.onnx").stdout


def test_a_function_whose_calls_differ_runs_but_cannot_be_saved():
    line = f"train model.onnx --data data.npz --out out {STILL}"
    save_inputs(model_with("g = local.Drop<rate = 0.75>(h)  y = local.Drop<rate = 0.5>(g)"), DATA)
    assert_refused(line, ["onnx.inliner"])
    assert_close(output_of("model.onnx"), H)


@pytest.mark.parametrize("kind", ["mask", "function", "loop", "dropout", "batch norm"])
def test_a_saved_model_trains_as_its_original(kind):
    dropout = "mode = Constant<value = bool {1}>()  y = Dropout(h, drop, mode)"
    if kind == "batch norm":
        net, data, flags = networks.normalized(), networks.classes(6), "--loss cross-entropy --lr 0"
    else:
        body = (TRAINING_ONLY | {"mask": SCALED, "dropout": dropout})[kind]
        net, data, flags = model_with(body), DATA, STILL
    first = train(net, data, flags)
    net.model = onnx.load(first.folder / "model.onnx")
    second = train(net, data, flags)
    assert second.column("loss") == first.column("loss")
    assert onnx.load(second.folder / "model.onnx").graph.node == net.model.graph.node


def test_a_saved_model_that_was_edited_is_taken_as_it_stands():
    net = model_with(SCALED)
    net.model = onnx.load(train(net, DATA, STILL).folder / "model.onnx")
    for node in net.model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["renamed" if name == "h" else name for name in names]
    assert_evaluates_to(net, H)


def test_an_attribute_that_was_edited_in_a_saved_model_counts():
    body = "y, a, b = BatchNormalization<training_mode = 1, epsilon = 0.5>(x, g, z, m, v)"
    weights = {name: np.full(3, name in "gv", "f") for name in "gzmv"}
    saved = train(network(ROWS, body, weights), DATA, f"{STILL} --batch-norm frozen").folder
    model = onnx.load(saved / "model.onnx")
    [epsilon] = [one for one in model.graph.node[0].attribute if one.name == "epsilon"]
    epsilon.f = 3
    onnx.save(model, "edited.onnx")
    assert_close(output_of("edited.onnx"), DATA["x"] / 2)


def test_each_batch_draws_its_own_noise_alike_on_any_ranks():
    net = model_with("n = RandomNormalLike(h)  s = Mul(n, n)  y = Add(h, s)")
    zeros = {"x": np.zeros((12, 3), "f"), "label": np.zeros((12, 3), "f")}
    run = train(net, zeros, f"{STILL} --epochs 2 --eval-random on")
    y = output_of("model.onnx", "--batch 4")
    assert len(np.unique(y)) == y.size
    assert_close(output_of("model.onnx", "--batch 4", ranks=3), y)
    assert_close(run.column("val_loss"), [np.mean(y**2)] * 2)


@pytest.mark.parametrize(
    "draw",
    [
        "u = RandomUniform<shape = [1, 1]>()  b = Less(u, keep)  m = Cast<to = 1>(b)",
        "sizes = Constant<value_ints = [1, 1]>()  p = Expand(keep, sizes)  m = Bernoulli(p)",
    ],
    ids=["uniform", "bernoulli"],
)
def test_a_model_exported_for_one_sample_draws_for_each(draw):
    """One mask for the whole batch would give a loss of 0 or 1 / keep squared."""
    net = model_with(f"{draw}  s = Div(m, keep)  y = Mul(h, s)")
    for port in (*net.model.graph.input, *net.model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    net.model.graph.initializer[0].raw_data = np.eye(3, dtype="f").tobytes()
    data = {"x": np.ones((20000, 3), "f"), "label": np.zeros((20000, 3), "f")}
    [loss] = train(net, data, "--loss mse --lr 0 --batch 20000").column("loss")
    assert loss * 0.75**2 == pytest.approx(0.75, abs=0.02)
    assert_close(output_of("model.onnx"), data["x"])
