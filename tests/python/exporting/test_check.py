"""Faults that are planted in an export, and the check's refusal of each."""

import copy

import pytest
import torch
from modules import Net, linear
from onnx import helper, numpy_helper
from torch import nn

import weft
from weft.exporting import make_record
from weft.exporting.checking import check
from weft.exporting.forward import Forward
from weft.exporting.graphs import get_metadata


def forward(m, x):
    h = m.drop(m.norm(m.first(x / m.spread)))
    h = h + m.gate * m.branch(h) * m.teacher(x).detach()
    return m.last(m.activation(h)) / x.shape[0]


@pytest.fixture(scope="module")
def exported():
    torch.manual_seed(0)
    layers = {name: linear() for name in ("first", "teacher", "branch", "last")}
    layers |= {"norm": nn.BatchNorm1d(6), "drop": nn.Dropout(0.25), "activation": nn.Tanh()}
    gate = nn.Parameter(torch.zeros(6))  # which would hide the branch's gradients
    call = Forward(Net(forward, **layers, gate=gate, spread=torch.rand(6) + 1), {})
    return call, make_record(call, {"x": torch.zeros(8, 6)})


def node_of(graph, operator):
    return next(node for node in graph.node if node.op_type == operator)


def drop_detach(record):
    nodes = record.training.node
    next(n for n in nodes if get_metadata(n, "weft.stops_gradient")).ClearField("metadata_props")


def train_buffer(record):
    record.stored["spread"].role = "parameter"


def freeze_parameter(record):
    record.stored["branch.bias"].role = "frozen"


def bake_batch_size(record):
    size = node_of(record.training, "Shape")
    eight = numpy_helper.from_array(torch.tensor([8]).numpy())
    size.CopyFrom(helper.make_node("Constant", [], size.output, value=eight))


def lose_dropout(record):
    node = node_of(record.training, "Dropout")
    node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1], node.name))


def change_momentum(record):
    attributes = node_of(record.training, "BatchNormalization").attribute
    next(one for one in attributes if one.name == "momentum").f = 0.99


def change_evaluation(record):
    node_of(record.evaluation, "Tanh").op_type = "Softsign"


def copy_of(exported):
    call, record = exported
    return copy.deepcopy(
        record, {id(x): x for x in call.module.state_dict(keep_vars=True).values()}
    )


def test_the_export_itself_passes(exported):
    record = copy_of(exported)
    check(exported[0], record)
    assert record.sizes.shape("x") == ["batch", 6]


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (drop_detach, r'gradient of "teacher\.\w+".*only weft has it'),
        (train_buffer, r'gradient of "spread".*only weft has it'),
        (freeze_parameter, r'gradient of "branch\.bias".*only PyTorch has it'),
        (bake_batch_size, r'"output" in training mode.*x \[3, 6\].*example\'s batch size'),
        (lose_dropout, r'layer "drop" \(Dropout\).*in training mode'),
        (change_momentum, r'buffer "norm\.running_mean"'),
        (change_evaluation, r'layer "activation" \(Tanh\).*in eval mode'),
    ],
)
def test_a_planted_fault_is_refused_by_name(exported, plant, message):
    record = copy_of(exported)
    plant(record)
    with pytest.raises(weft.Refused, match=message):
        check(exported[0], record)
