"""Embedding tables: a gradient of selected rows gives the dense result, on any number of ranks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import StringStringEntryProto, TensorProto
from onnx.helper import make_node

import networks
import reference
import written
from command import message_of, save_inputs, train, weft
from networks import constant, normal
from reference import SGD_FLAGS, Optimizer, assert_close, assert_trained_as, batches

on_any_ranks = pytest.mark.parametrize("ranks", [None, 2, 3, 4])

# Three steps of four samples. Ids repeat within a sample, within a rank and across ranks; rows 1
# and 9 rest in step 2, and most rows are never used.
IDS = [
    *([1, 1], [1, 9], [30, 9], [2, 1]),
    *([2, 5], [5, 5], [30, 2], [7, 5]),
    *([9, 0], [39, 1], [7, 7], [0, 39]),
]
HEIGHT, WIDTH = 40, 3
STEPS = batches(range(len(IDS)), 4)


def with_table(table, ids, y_shape, rest, forward):
    """Looks up "rows" for `ids` ids a sample. `forward` takes the table and integer ids."""
    nodes = [make_node("Gather", ["table", "x"], ["rows"], name="/embed/Gather"), *rest]
    network = networks.assemble(
        nodes, [ids], y_shape, {"table": table}, lambda w, x, _: forward(w["table"], x.astype(int))
    )
    network.model.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    return network


def lookup(height=HEIGHT, width=WIDTH, ids=2):
    rest = [make_node("Identity", ["rows"], ["y"])]
    return with_table(normal(height, width), ids, [ids, width], rest, lambda table, x: table[x])


def targets(ids):
    return {"x": np.array(ids), "label": normal(*np.shape(ids), WIDTH)}


def flags_of(optimizer):
    flags = f"--optimizer {optimizer.kind} --lr {optimizer.lr} --weight-decay {optimizer.decay}"
    own = (
        f"--momentum {optimizer.momentum}" if optimizer.kind == "sgd" else f"--eps {optimizer.eps}"
    )
    return f"--loss mse --batch 4 --no-shuffle {flags} {own}"


def changed_rows(table, before):
    return np.flatnonzero((table != before).any(axis=1)).tolist()


@on_any_ranks
def test_row_used_three_times_is_updated_once_with_the_sum(ranks):
    """Ranks hold [3, 3, 7], [3] and nothing; id 0 pads. Adagrad tells one update from three."""
    rest = [
        constant("last", [-1]),
        make_node("Cast", ["x"], ["numbers"], to=TensorProto.FLOAT),
        make_node("Sign", ["numbers"], ["counted"]),
        make_node("Unsqueeze", ["counted", "last"], ["mask"]),
        make_node("Mul", ["rows", "mask"], ["y"]),
    ]
    network = with_table(
        normal(HEIGHT, WIDTH), 3, [3, WIDTH], rest, lambda table, x: table[x] * (x > 0)[..., None]
    )
    data, optimizer = targets([[3, 3, 7], [3, 0, 0]]), Optimizer("adagrad", eps=0.1)
    run = train(network, data, f"{flags_of(optimizer)} --epochs 2", ranks)
    assert_trained_as(run, reference.train(network, data, [[0, 1]] * 2, "mse", optimizer))
    assert changed_rows(run.weights["table"], network.weights["table"]) == [3, 7]


@on_any_ranks
@pytest.mark.parametrize("ids", [[[-1]], [[-1], [4], [-1]]])
def test_negative_id_counts_from_the_end(ids, ranks):
    network, data, optimizer = lookup(5, ids=1), targets(ids), Optimizer("adagrad", eps=0.1)
    run = train(network, data, flags_of(optimizer), ranks)
    assert_trained_as(run, reference.train(network, data, [range(len(ids))], "mse", optimizer))
    assert changed_rows(run.weights["table"], network.weights["table"]) == [4]


@on_any_ranks
def test_id_past_the_table_stops_the_job(ranks):
    """Only the last rank meets it, in step 2."""
    save_inputs(lookup(5, ids=1), targets([[0]] * 7 + [[5]]))
    done = weft(f"train model.onnx --data data.npz --out run {flags_of(Optimizer())}", ranks, 1)
    message = message_of(done)
    assert [part for part in ("/embed/Gather", "id 5 ", "height 5") if part not in message] == []
    assert not Path("run/model.onnx").exists()


@on_any_ranks
def test_table_that_is_also_the_output_layer(ranks):
    rest = [
        make_node("Transpose", ["table"], ["columns"]),
        make_node("MatMul", ["rows", "columns"], ["y"]),
    ]
    network = with_table(
        normal(HEIGHT, WIDTH), 2, [2, HEIGHT], rest, lambda table, x: table[x] @ table.T
    )
    data = {"x": np.array(IDS), "label": np.roll(IDS, 1)}
    run = train(network, data, f"--loss cross-entropy {SGD_FLAGS} --batch 4 --no-shuffle", ranks)
    assert_trained_as(run, reference.train(network, data, STEPS))


def exchanged_bytes(height, width, ids, ranks):
    """In one step, at a rate that lowers each row by the number of times that it is used."""
    network = lookup(height, width, ids=1)
    flags = f"--loss output:y --optimizer sgd --lr {len(ids) * width} --batch {len(ids)}"
    run = train(network, {"x": ids[:, None]}, f"{flags} --no-shuffle", ranks)
    uses = np.bincount(ids, minlength=height)
    assert_close(run.weights["table"], network.weights["table"] - uses[:, None])
    return run.column("exchanged_bytes")[0]


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_ids_that_touch_most_of_a_table_cost_one_table(ranks):
    """Each rank uses the same 900 rows, so gathering them would cost 0.9 tables a rank."""
    table_bytes = 1000 * 32 * 4
    found = exchanged_bytes(1000, 32, np.tile(np.arange(900), ranks), ranks)
    assert 0.9 * table_bytes <= found <= 1.05 * table_bytes


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_few_ids_cost_their_distinct_rows_whatever_the_height(ranks):
    ids, rows_bytes = np.tile(np.arange(0, 1000, 50), 2 * ranks), 20 * 128 * 4
    low, high = (exchanged_bytes(height, 128, ids, ranks) for height in (1000, 10_000))
    assert rows_bytes <= low == high <= 1.1 * rows_bytes


OPTIMIZERS = {
    "sgd": Optimizer(),
    "momentum": Optimizer(momentum=0.9),
    "adam": Optimizer("adam", 0.05),
    "adamw": Optimizer("adamw", 0.05),
    "adagrad": Optimizer("adagrad", eps=0.1),
}


@on_any_ranks
@pytest.mark.parametrize("decay", [0, 0.2])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer_equals_the_dense_one(name, decay, ranks):
    network, data, optimizer = lookup(), targets(IDS), replace(OPTIMIZERS[name], decay=decay)
    run = train(network, data, flags_of(optimizer), ranks)
    assert_trained_as(run, reference.train(network, data, STEPS, "mse", optimizer))


class Lazy(Optimizer):
    """A row without a gradient keeps its value and its state."""

    def updated(self, weight, gradient, state, step, rate):
        used, old_state = gradient.any(axis=1, keepdims=True), list(state)
        new = super().updated(weight, gradient, state, step, rate)
        state[:] = [np.where(used, now, old) for now, old in zip(state, old_state, strict=True)]
        return np.where(used, new, weight)


@on_any_ranks
@pytest.mark.parametrize(("mode", "kind"), [("exact", Optimizer), ("lazy", Lazy)])
def test_adam_moves_a_resting_row_unless_lazy(mode, kind, ranks):
    network, data, optimizer = lookup(), targets(IDS), kind("adam", 0.05)
    expected = reference.train(network, data, STEPS, "mse", optimizer)
    first, second, _ = (weights["table"] for weights in expected.weights)
    assert (9 in changed_rows(second, first)) == (mode == "exact")
    run = train(network, data, f"{flags_of(optimizer)} --sparse-update {mode}", ranks)
    assert_trained_as(run, expected)


@pytest.mark.parametrize(
    ("mode", "ranks", "layout"),
    [
        ("exact", 3, "--parallel data=3"),
        ("lazy", 3, "--parallel data=3"),
        ("lazy", 3, "--parallel data=3 --shard optimizer --transport mpi"),
        ("lazy", 4, "--parallel data=2,tensor=2 --micro-batches 2"),
    ],
)
def test_a_table_that_a_full_batch_reads_whole_and_a_short_one_looks_up(mode, ranks, layout):
    """Row 2 rests in the short batch, and rows 5 and 10 straddle two ranks' shards."""
    body = f"""{written.ints("three", 3)}
        count = Shape<end = 1>(x)
        full = Greater(count, three)
        y = If(full) <
            then_branch = a() => (float[N, 2, 3] p) {{ t = Tanh(table)  p = Gather(t, x) }},
            else_branch = b() => (float[N, 2, 3] q) {{ q = Gather(table, x) }}>"""

    def forward(w, x):
        return (np.tanh(w["table"]) if len(x) > 3 else w["table"])[x.astype(int)]

    signature = "(int64[N, 2] x) => (float[N, 2, 3] y)"
    network = written.network(signature, body, {"table": normal(15, WIDTH)}, forward)
    data = targets([[2, 5], [10, 0], [14, 2], [7, 5], [5, 10], [0, 14], [7, 5]])
    optimizer = (Lazy if mode == "lazy" else Optimizer)("adam", 0.05)
    expected = reference.train(network, data, batches(range(7), 4), "mse", optimizer)
    flags = f"{flags_of(optimizer)} --sparse-update {mode} {layout} --threads 1"
    assert_trained_as(train(network, data, flags, ranks), expected)


@on_any_ranks
def test_clipping_takes_the_norm_after_duplicates_are_merged(ranks):
    network, data, limit = lookup(), targets(IDS), 0.1
    expected = reference.train(network, data, STEPS, "mse", Optimizer(lr=3), clip=limit)
    assert min(expected.norms) > limit
    run = train(network, data, f"{flags_of(Optimizer(lr=3))} --clip-norm {limit}", ranks)
    assert_trained_as(run, expected)


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize(
    ("height", "flags", "notes"),
    [
        (400_000, "--optimizer adam", 1),
        (400_000, "--optimizer adam --sparse-update lazy", 0),
        (400_000, "--optimizer adagrad", 0),
        (HEIGHT, "--optimizer adam", 0),
    ],
)
def test_lazy_is_suggested_where_it_would_help(height, flags, notes, ranks):
    run = train(lookup(height), targets(IDS), f"--loss mse {flags}", ranks)
    assert run.done.stderr.count("--sparse-update lazy") == notes


@pytest.mark.parametrize(("arguments", "moves"), [(", 2", False), (", -1, False, True", True)])
@pytest.mark.parametrize("ranks", [None, 3])
def test_padding_row_that_the_exporter_recorded_gets_no_gradient(arguments, moves, ranks):
    table = normal(5, 3)
    network = networks.assemble(
        [make_node("Gather", ["table", "x"], ["y"])], [], [3], {"table": table}
    )
    network.model.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    call = f"call_function[target=torch.ops.aten.embedding.default](args = (%t, %x{arguments}))"
    # Older onnx packages do not know a node's metadata, which is its field 9.
    entry = StringStringEntryProto(key="pkg.torch.onnx.fx_node", value=call).SerializeToString()
    network.model.graph.node[0].MergeFromString(bytes([9 << 3 | 2, len(entry)]) + entry)
    ids, label = np.array([2, 0, 2, 4]), normal(4, 3)
    run = train(network, {"x": ids, "label": label}, "--loss mse --optimizer sgd --lr 0.5", ranks)
    error = table[ids] - label
    expected = table.copy()
    np.add.at(expected, ids, -0.5 * 2 * error / error.size)
    expected[2] = expected[2] if moves else table[2]
    assert_close(run.column("loss"), [(error**2).mean()])
    assert_close(run.weights["table"], expected)
