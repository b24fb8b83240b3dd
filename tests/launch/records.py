"""Models with weft's record, written by hand as docs/record.md says, and their NumPy twins.

tests/fuzz/seeds/record-v1.onnx was saved from stateful(). Version 1 must stay readable, so do not
replace that file."""

import zlib

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


def mark(message, **entries):
    for key, value in entries.items():
        message.metadata_props.add(key=f"weft.{key}", value=str(value))
    return message


def node(kind, inputs, outputs, marks=None, **attributes):
    made = helper.make_node(kind, inputs.split(), outputs.split(), outputs.split()[0], **attributes)
    return mark(made, **marks or {})


def constant(name, value, dtype=np.float32):
    return node("Constant", "", name, value=numpy_helper.from_array(np.array(value, dtype)))


def seal(model):
    """Writes the version and the checksum."""
    words = (word for n in model.graph.node for word in (n.op_type, *n.input, *n.output))
    checksum = zlib.crc32(b"".join(word.encode() + b"\0" for word in words))
    helper.set_model_props(model, {"weft.record": "1", "weft.record.checksum": f"{checksum:08x}"})
    return model


def recorded(inputs, outputs, tensors, evaluation, training, stands_for, updates=None):
    """`tensors` maps each role, or None, to its arrays by name."""
    updates = updates or {}
    stored = [
        mark(numpy_helper.from_array(array, name), **{"role": role} if role else {})
        for role, arrays in tensors.items()
        for name, array in arrays.items()
    ]
    ports = [[helper.make_tensor_value_info(*port) for port in side] for side in (inputs, outputs)]
    graph = helper.make_graph(evaluation, "evaluation", *ports, stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    results = [mark(onnx.ValueInfoProto(name=v), output=name) for name, v in stands_for.items()]
    results += [onnx.ValueInfoProto(name=value) for value in updates.values()]
    info = model.training_info.add(algorithm=helper.make_graph(training, "training", [], results))
    for buffer, value in updates.items():
        info.update_binding.add(key=buffer, value=value)
    return seal(model)


def draw(seed, **shapes):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def at_least(prefix, rows, text):
    return [
        node("Shape", "x", f"{prefix}rows", end=1),
        constant(f"{prefix}least", rows, np.int64),
        node("GreaterOrEqual", f"{prefix}rows {prefix}least", f"{prefix}fit", {"requires": text}),
    ]


def stateful(least_rows=1):
    """Trains to logits, and evaluates to probabilities with an average of w1. Only training reads
    `noise`, and only evaluation `shift`."""
    tensors = {
        "parameter": draw(1, w1=(3, 4), table=(5, 4), w2=(4, 3)),
        "frozen": draw(2, w3=(4, 4)),
        "buffer": draw(3, average=(3, 4), previous=(4, 3), centre=4, left=2, aside=3)
        | {"right": np.float32([np.inf, np.nan]), "seen": np.float64(0).reshape(())}
        | {"order": np.int64([2, 0, 1]), "mask": np.array([True, False])},
        None: {"half": np.float32([0.5, 0.5, 0.5, 0.5])},
    }
    evaluation = [
        node("MatMul", "x average", "a"),
        node("Gather", "table ids", "rows"),
        node("Sum", "a rows shift", "b"),
        node("Tanh", "b", "h"),
        node("MatMul", "h w2", "logits"),
        node("Softmax", "logits", "y"),
    ]
    training = [
        *at_least("t.", least_rows, f"it needs {least_rows} rows; pass more"),
        node("MatMul", "x w1", "t.a"),
        node("Gather", "table ids", "t.e", {"padding_id": 1}),
        node("Sum", "t.a t.e noise", "t.b"),
        node("Tanh", "t.b", "t.h"),
        node("Identity", "t.h", "t.stopped", {"stops_gradient": 1}),
        node("MatMul", "t.stopped w3", "t.c"),
        node("Mul", "centre half", "t.offset"),
        node("Sum", "t.h t.c t.offset", "t.d"),
        node("MatMul", "t.d w2", "t.y"),
        node("Mean", "average w1", "t.average"),
        constant("t.zero", [0], np.int64),
        node("ReduceMean", "t.h t.zero", "t.centre", keepdims=0),
        node("Squeeze", "t.rows", "t.count"),
        node("Cast", "t.count", "t.more", to=TensorProto.DOUBLE),
        node("Add", "seen t.more", "t.seen"),
        node("Mul", "x x", "t.squares"),
        node("ReduceSum", "t.squares t.zero", "t.aside", keepdims=0),
        constant("t.two", [2], np.int64),
        node("Reshape", "left t.two", "t.left"),
        constant("t.one", 1),
        node("IsNaN", "right", "t.nan"),
        node("IsInf", "right", "t.inf"),
        node("Or", "t.nan t.inf", "t.bad"),
        node("Where", "t.bad t.one right", "t.right"),
    ]
    updates = {name: f"t.{name}" for name in ("average", "centre", "seen", "aside")}
    updates |= {"previous": "w2", "left": "t.right", "right": "t.left"}
    inputs = [("x", FLOAT, ["N", 3]), ("ids", INT64, ["N"])]
    inputs += [("noise", FLOAT, ["N", 4]), ("shift", FLOAT, ["N", 4])]
    outputs = [("y", FLOAT, ["N", 3]), ("h", FLOAT, ["N", 4])]
    model = recorded(inputs, outputs, tensors, evaluation, training, {"y": "t.y"}, updates)
    mark(model.graph.initializer[2], aliases="head.weight\ntied.weight")
    return model


def cross_entropy(logits, labels):
    logs = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    return -logs[np.arange(len(labels)), labels].mean()


def stateful_training(state, fixed, batch):
    """The loss and the buffers' new values. `fixed` is `state` without a gradient."""
    x, ids = batch["x"].astype(np.float64), batch["ids"]

    def hidden(tensors):
        rows = np.where((ids == 1)[:, None], fixed["table"][ids], tensors["table"][ids])
        return np.tanh(x @ tensors["w1"] + rows + batch["noise"])

    h = hidden(state)
    logits = (h + hidden(fixed) @ state["w3"] + state["centre"] / 2) @ state["w2"]
    return cross_entropy(logits, batch["label"]), {
        "average": (state["average"] + state["w1"]) / 2,
        "previous": state["w2"],
        "centre": h.mean(0),
        "seen": state["seen"] + len(x),
        "aside": (x * x).sum(0),
        "left": np.where(np.isfinite(state["right"]), state["right"], 1),
        "right": state["left"],
    }


def stateful_logits(state, batch):
    h = np.tanh(batch["x"] @ state["average"] + state["table"][batch["ids"]] + batch["shift"])
    return h @ state["w2"]


def normalizing(cumulative):
    """One BatchNorm without weights is called twice, and a second keeps no statistics. Dropout is
    off in training, and on in evaluation."""
    tensors = {
        "parameter": draw(4, w=(3, 3)),
        "buffer": draw(5, mean=3) | {"variance": np.float32([1, 2, 3]), "count": np.array(2.0)},
    }
    marks = {"batch_count": "count"} | ({"cumulative": 1} if cumulative else {})
    trains = {"training_mode": 1, "momentum": 0.75}

    def start(p):
        ones, zeros = constant(f"{p}1", [1, 1, 1]), constant(f"{p}0", [0, 0, 0])
        return [ones, zeros, constant(f"{p}half", 0.5), node("MatMul", "x w", f"{p}a")]

    evaluation = [
        *start("e"),
        node("Sub", "ea mean", "b"),
        node("BatchNormalization", "b e1 e0 e0 e1", "y m v", **trains),
        constant("on", True, bool),
        node("Dropout", "y ehalf on", "dropped"),
    ]
    training = [
        *start("t"),
        node("BatchNormalization", "ta t1 t0 mean variance", "tb m1 v1", marks, **trains),
        node("Exp", "tb", "tc"),
        node("BatchNormalization", "tc t1 t0 mean variance", "td m2 v2", marks, **trains),
        node("Tanh", "td", "te"),
        node("BatchNormalization", "te t1 t0 t0 t1", "tf m3 v3", **trains),
        node("Dropout", "tf thalf", "ty"),
    ]
    inputs, outputs = [("x", FLOAT, ["N", 3])], [(y, FLOAT, ["N", 3]) for y in ("y", "dropped")]
    return recorded(inputs, outputs, tensors, evaluation, training, {"y": "ty"})


def normalized(x):
    return (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)


def normalizing_training(state, batch, cumulative):
    first = batch["x"].astype(np.float64) @ state["w"]
    second = np.exp(normalized(first))
    mean, variance, count = state["mean"], state["variance"], state["count"]
    for x in (first, second):
        count = count + 1
        weight = 1 / count if cumulative else 0.25
        mean = mean + weight * (x.mean(0) - mean)
        variance = variance + weight * (x.var(0, ddof=1) - variance)
    loss = cross_entropy(normalized(np.tanh(normalized(second))), batch["label"])
    return loss, {"mean": mean, "variance": variance, "count": count}


def sgd(model, forward, trained, batches, rate):
    """The losses and the last state, with gradients by central differences in float64."""
    state = {t.name: numpy_helper.to_array(t).astype(np.float64) for t in model.graph.initializer}
    losses = []
    for batch in batches:
        loss, changed = forward(state, state, batch)
        for name in trained:
            changed[name] = state[name].copy()
            for index in np.ndindex(state[name].shape):
                nudge = np.zeros_like(state[name])
                nudge[index] = 1e-6
                up, down = (
                    forward(state | {name: state[name] + sign * nudge}, state, batch)[0]
                    for sign in (1, -1)
                )
                changed[name][index] -= rate * (up - down) / 2e-6
        losses.append(loss)
        state = state | changed
    return losses, state
