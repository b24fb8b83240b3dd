"""Models as PyTorch's exporters write them, from "x" of [n, 3] to "y", and one step of training."""

import json

import numpy as np
from onnx import helper

import written
from command import assert_refused, save_inputs, train, weft
from networks import normal

STEP = "--loss mse --optimizer sgd --lr 0.5 --steps 1 --batch 8 --no-shuffle"
X, LABEL = normal(8, 3), normal(8, 3, seed=1)
DATA = {"x": X, "label": LABEL}
PORTS = "(float[n, 3] x) => (float[n, 3] y)"


def exported(body, weights, producer="pytorch", ports=PORTS, functions=""):
    """Without a record, as with dynamo=False. Names with dots go in quotes."""
    net = written.network(ports, body, weights, functions=functions)
    net.model.producer_name = producer
    return net


def placeholder(name):
    return "p_" + name.replace(".", "_")


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def record(net, parameters, buffers=(), calls=None, folded=None, mutated=(), result="y"):
    """Adds the default exporter's record. `calls` has, by a node's output, a call such as
    "add_1 = add.Tensor(%a, %b)"; `folded`, the names that an initializer was computed from;
    `result`, the call that the module returns."""
    lines = [f"{placeholder(name)}: PARAMETER target='{name}'" for name in parameters]
    lines += [f"{placeholder(name)}: BUFFER target='{name}' persistent=True" for name in buffers]
    lines += ["x: USER_INPUT", "", "# outputs"]
    lines += [f"new: BUFFER_MUTATION target='{name}'" for name in mutated]
    lines += [f"{result}: USER_OUTPUT"]
    set_signature(net, "\n# inputs\n" + "\n".join(lines) + "\n")
    for node in nodes_of(net.model.graph):
        if call := (calls or {}).get(node.output[0]):
            name, _, call = call.partition(" = ")
            target, _, arguments = call[:-1].partition("(")
            arguments, _, keywords = arguments.partition("; ")
            text = f"%{name} : [num_users=1] = call_function[target=torch.ops.aten.{target}]"
            text += f"(args = ({arguments}), kwargs = {{{keywords}}})"
            node.metadata_props.add(key="pkg.torch.onnx.fx_node", value=text)
    for name, sources in (folded or {}).items():
        value = helper.make_tensor_value_info(name, 1, net.weights[name].shape)
        value.metadata_props.add(key="pkg.onnxscript.optimizer.folded_from", value=repr(sources))
        net.model.graph.value_info.append(value)
    return net


def set_signature(net, text):
    key = "pkg.torch.export.ExportedProgram.graph_signature"
    net.model.graph.metadata_props.add(key=key, value=text)


def slope(y):
    """The gradient of the step's loss at y, times its rate."""
    return 0.5 * 2 * (y - LABEL) / LABEL.size


def step(net, flags="", ranks=None):
    return train(net, DATA, f"{STEP} {flags}", ranks)


def moved(net, flags=""):
    """The initializers that one step changes."""
    after = step(net, flags).weights
    return {name for name, before in net.weights.items() if not np.array_equal(before, after[name])}


def assert_training_refused(net, naming, flags="", data=DATA):
    """But the model runs, and `weft inspect` says why it does not train."""
    save_inputs(net, data)
    assert_refused(f"train model.onnx --data data.npz --out out {STEP} {flags}", naming)
    weft("run model.onnx --data data.npz --out y.npz")
    if not flags:
        found = inspect(net)
        assert found["runs"]
        assert found["trains"] is False
        assert naming[0] in found["training_problem"]


def inspect(net, flags=""):
    save_inputs(net, DATA)
    return json.loads(weft(f"inspect model.onnx --json {flags}").stdout)
