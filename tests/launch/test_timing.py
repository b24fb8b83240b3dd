"""The summary of where the time went, and --trace."""

import json
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

import networks
from command import assert_refused, message_of, save_inputs, train, weft
from networks import classes

FLAGS = "--loss cross-entropy --batch 4"


def intervals_of(path):
    return [e for e in json.loads(Path(path).read_text())["traceEvents"] if e["ph"] == "X"]


def test_summary_and_trace_cover_all_ranks():
    network, name = networks.perceptron(), 'a "quoted\\ name'
    network.model.graph.node[1].name = name
    flags = f"{FLAGS} --steps 5 --transport mpi --trace run0/trace.json"
    run = train(network, classes(8), flags, ranks=2)

    (summary,) = run.records("time")
    assert "loss" not in summary
    assert list(summary["time"]) == ["compute", "exchange", "waiting", "data", "other"]
    assert min(summary["time"].values()) >= 0
    assert min(summary["time"]["compute"], summary["time"]["data"]) > 0
    assert 0 <= summary["hidden_exchange"] <= 1 <= summary["slowest_ratio"] <= 2
    assert f"rank {summary['slowest_rank']} on {summary['slowest_host']} was" in run.done.stderr

    events = intervals_of("run0/trace.json")
    for rank in (0, 1):
        own = [event for event in events if event["pid"] == rank]
        names = Counter(event["name"] for event in own)
        assert names["data"] == names["batch"] == 5 <= names["all_reduce"] == names["wait"]
        assert any(name in event["args"].get("node", "") for event in own)
        summed = sum(e["args"]["bytes"] for e in own if e["name"] == "all_reduce")
        behind = sum(e["args"].get("bytes", 0) for e in own if e["tid"] == 2 * rank + 2)
        assert 0 < summed <= behind
        nodes = [event for event in own if "node" in event["args"]]
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(nodes))


def test_trace_of_inference_replaces_an_older_one():
    save_inputs(networks.perceptron(), {"x": classes(8)["x"]})
    for batch in (2, 4):
        weft(f"run model.onnx --data data.npz --batch {batch} --out y.npz --trace t.json")
        assert sum(event["name"] == "batch" for event in intervals_of("t.json")) == 8 / batch


def test_trace_of_a_long_run_is_cut_short():
    run = train(networks.perceptron(), classes(8), f"{FLAGS} --steps 8000 --trace t.json")
    assert "covers only the first" in message_of(run.done)
    assert Path("t.json").read_bytes().count(b'"ph":"X"') == 100_000


@pytest.mark.parametrize(
    ("flag", "naming"),
    [
        ("--trace data.npz", "is not a trace"),
        ("--trace .", "is not a trace"),
        ("--trace absent/t.json", "absent/t.json"),
        ("--timeout 0", "above 0"),
    ],
)
def test_refusals(flag, naming):
    save_inputs(networks.perceptron(), classes(8))
    assert_refused(f"train model.onnx --data data.npz {FLAGS} --out run {flag}", [naming])
