"""Training on a device with streams, as on GPUs: the test device, and a stand-in for NCCL."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import command
import networks
import test_ragged
import test_tables
from command import BUILD, ROOT, assert_refused, message_of, save_inputs, train, weft
from networks import classes, normal
from reference import SGD_FLAGS, assert_close, assert_same_weights

STAND_INS = BUILD / "tests/streams"
needs_nccl = pytest.mark.skipif(
    not (STAND_INS / "libnccl.so.2").exists(), reason="weft was built without NCCL"
)

DENSE = f"--loss cross-entropy {SGD_FLAGS} --momentum 0.9 --batch 5 --epochs 2"
TABLE = "--loss mse --optimizer adagrad --lr 0.1 --eps 0.1 --batch 4 --epochs 2"


@pytest.fixture(autouse=True)
def on_test_device(monkeypatch):
    monkeypatch.setattr(command, "PROGRAM", STAND_INS / "weft")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    monkeypatch.setenv("TEST_DEVICE_REPORT", "1")


def reports(done):
    """What each rank's device counted, by the device's number."""
    lines = sorted(re.findall(r"device=.*", done.stderr))
    return [{key: int(n) for key, n in re.findall(r"(\w+)=(\d+)", line)} for line in lines]


def column(run, key):
    return [report[key] for report in reports(run.done)]


def train_as_on_cpu(network, data, flags, ranks=None, spread=""):
    expected = train(network, data, f"{flags} --device cpu")
    run = train(network, data, f"{flags} {spread}", ranks)
    assert reports(run.done)
    assert not reports(expected.done)
    for key in "loss", "val_loss":
        assert_close(run.column(key), expected.column(key), key)
    assert_same_weights(run.weights, expected.weights)
    return run


def images(count=23):
    return networks.convolutional(), {**classes(count), "x": normal(count, 2, 6, 6)}


def test_readers_that_share_a_large_batch_augment_it_as_one_does():
    flags = "--batch 2000 --threads 3 --augment x=pad-crop:1,flip,resized-crop"
    train_as_on_cpu(*images(4100), f"--loss cross-entropy {SGD_FLAGS} {flags}")


@pytest.mark.parametrize("order", ["lazy", "hasty"])
def test_one_rank(order, monkeypatch):
    """Validation comes between a batch's upload and its step."""
    monkeypatch.setenv("TEST_DEVICE_ORDER", order)
    run = train_as_on_cpu(*images(), f"{DENSE} --clip-norm 1 --val-data data.npz --val-every 3")
    assert column(run, "chains")[0] > 0
    assert column(run, "joined_updates")[0] > 0


@pytest.mark.parametrize("ranks", [None, pytest.param(2, marks=needs_nccl)])
def test_dense_step_is_one_replay_and_one_wait(ranks):
    flags = f"{DENSE} --parallel data={ranks or 1} --micro-batches 2"
    short, long = (train(*images(60), f"{flags} --steps {n}", ranks) for n in (3, 10))
    more = {key: column(long, key)[0] - column(short, key)[0] for key in reports(long.done)[0]}
    assert (more["replays"], more["host_waits"], more["nccl"]) == (7, 7, 0)
    assert len(set(long.column("exchanged_bytes"))) == 1


@needs_nccl
@pytest.mark.parametrize(
    ("ranks", "layout"),
    [(2, "data=2"), (3, "data=3 --shard all"), (4, "pipeline=2,tensor=2")],
)
def test_nccl(ranks, layout):
    flags = f"{DENSE} --val-data data.npz --micro-batches {2 if 'pipeline' in layout else 1}"
    run = train_as_on_cpu(*images(), flags, ranks, f"--parallel {layout}")
    assert column(run, "device") == list(range(ranks))
    assert min(column(run, "nccl_captured")) > 0
    assert "through the host" not in run.done.stderr


def test_ranks_that_share_a_device(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2")
    run = train_as_on_cpu(*images(), DENSE, 3, "--parallel data=3")
    assert column(run, "device") == [2, 5, 5]
    assert column(run, "nccl") == [0, 0, 0]
    reason = "2 ranks share a card.*Duplicate GPU|built without NCCL"
    assert re.search(f"through the host.*({reason})", run.done.stderr)


def chosen_layout(done):
    return "".join(re.findall("layout: (.*)", done.stderr))


def wide_layer():
    """Its activations take 24 MB. Micro-batches lower that, and change the rounding of its sums."""
    data = {"x": normal(4096, 2), "label": normal(4096, 512)}
    return networks.linear(normal(2, 512)), data, "--loss mse --batch 4096 --device cuda"


# The planner keeps 5% of what is free, and then 1,024 MiB for the libraries. This leaves 14 MiB.
TIGHT = 1093


@needs_nccl
@pytest.mark.parametrize(
    ("devices", "free", "mig", "is_tight"),
    [
        ("0,1", f"4096,{TIGHT - 7}", False, True),  # the fullest GPU decides
        ("0", f"{2 * TIGHT - 14}", False, True),  # the ranks on one GPU divide its memory
        ("0,1", f"{2 * TIGHT - 14},{2 * TIGHT - 14}", True, False),  # MIG instances do not
    ],
)
def test_the_strategy_fits_the_free_memory(devices, free, mig, is_tight, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", devices)
    monkeypatch.setenv("TEST_DEVICE_FREE", free)
    if mig:
        monkeypatch.setenv("TEST_DEVICE_MIG", "1")
    network, data, flags = wide_layer()
    done = train(network, data, f"{flags} --steps 1", 2).done
    assert ("--micro-batches" in chosen_layout(done)) == is_tight
    assert ("Duplicate GPU" in done.stderr) == (mig or devices == "0")


def test_plan_sees_the_free_memory_unless_a_limit_is_given(monkeypatch):
    monkeypatch.setenv("TEST_DEVICE_FREE", str(TIGHT))
    network, data, flags = wide_layer()
    trained = chosen_layout(train(network, data, f"{flags} --steps 1").done)
    plan = f"plan model.onnx --data data.npz {flags} --json"
    chosen = json.loads(weft(plan).stdout)["chosen"]
    assert (chosen["flags"], chosen["fits"]) == (trained, True)
    assert chosen["micro_batches"] > 1
    assert json.loads(weft(f"{plan} --memory-limit 4G").stdout)["chosen"]["micro_batches"] == 1
    assert not chosen_layout(train(network, data, f"{flags} --steps 1 --memory-limit 4G").done)


def test_resume_keeps_its_strategy_while_that_fits(monkeypatch):
    network, data, flags = wide_layer()

    def resume(out, steps, free):
        monkeypatch.setenv("TEST_DEVICE_FREE", str(free))
        start = f"train model.onnx --data data.npz --out {out} {flags} --resume --steps {steps}"
        return command.Run(Path(out), weft(start))

    save_inputs(network, data)
    whole = resume("whole", 3, TIGHT)
    for steps, free in (1, TIGHT), (2, 4096), (3, 3000):
        parts = resume("parts", steps, free)
        assert chosen_layout(parts.done) == chosen_layout(whole.done) != ""
    assert all(np.array_equal(parts.weights[key], whole.weights[key]) for key in whole.weights)
    assert not chosen_layout(resume("squeezed", 1, 4096).done)
    squeezed = resume("squeezed", 3, TIGHT)
    assert chosen_layout(squeezed.done) == chosen_layout(whole.done)
    assert_same_weights(squeezed.weights, whole.weights)


@pytest.mark.parametrize(
    ("ranks", "transport"), [(None, "auto"), (2, "mpi"), pytest.param(3, "auto", marks=needs_nccl)]
)
def test_bags_of_ragged_ids(ranks, transport):
    network = test_ragged.bags("default")
    spread = f"--transport {transport} --parallel data={ranks or 1}"
    run = train_as_on_cpu(network, test_ragged.DATA, TABLE, ranks, spread)
    assert (min(column(run, "nccl")) > 0) == (ranks == 3)


@needs_nccl
@pytest.mark.parametrize("spread", ["--shard none", "--shard all", "--shard all --transport mpi"])
@pytest.mark.parametrize("height", [150, 900])
def test_table_on_three_ranks(height, spread):
    """A table that is short beside the batch is exchanged in another way than a tall one."""
    ids = np.random.default_rng(0).zipf(1.2, (14, 100)) % (2 * height) - height
    network, data = test_tables.lookup(height, ids=100), test_tables.targets(ids)
    run = train_as_on_cpu(network, data, TABLE, 3, f"--parallel data=3 {spread}")
    assert (min(column(run, "nccl_captured")) > 0) == ("mpi" not in spread)


@pytest.mark.parametrize("shard", ["none", "all"])
def test_wide_rows_travel_only_if_they_are_looked_up(shard):
    """Planned sizes would move a row for each of a batch's 96 ids, which name only 5 rows."""
    width, batch, ids = 8192, 24, 4
    data = {"x": np.arange(3 * batch * ids).reshape(-1, ids) % 5 * 19}
    data["label"] = normal(3 * batch, ids, width)
    flags = f"--loss mse --optimizer adagrad --lr 0.1 --eps 0.1 --batch {batch}"
    spread = f"--parallel data=3 --shard {shard} --transport mpi"
    run = train_as_on_cpu(test_tables.lookup(100, width, ids), data, flags, 3, spread)
    assert max(run.column("exchanged_bytes")) < 20 * 4 * width


def test_weight_larger_than_the_buffer_that_it_goes_through():
    data = {"x": normal(4, 600), "label": normal(4, 500)}
    train_as_on_cpu(networks.linear(normal(600, 500) / 25), data, TABLE)


def test_inference_in_batches():
    save_inputs(networks.perceptron(), {"x": normal(23, 4)})
    for device in "cpu", "cuda":
        weft(f"run model.onnx --data data.npz --batch 4 --device {device} --out {device}.npz")
    assert_same_weights(np.load("cuda.npz"), dict(np.load("cpu.npz")))


@pytest.mark.parametrize(
    ("ignored", "order", "ranks"),
    [
        ("01", "lazy", None),  # a step does not wait for its batch
        ("10", "hasty", None),  # the next batch does not wait for the step to take this one
        ("h1", "lazy", None),  # the host refills its buffer before the upload has read it
        ("h0", "lazy", None),  # the host does not wait for the loss
        pytest.param("20", "hasty", 2, marks=needs_nccl),  # NCCL does not wait for the gradients
        pytest.param("02", "lazy", 2, marks=needs_nccl),  # the update does not wait for NCCL
    ],
)
def test_the_device_notices_a_missing_wait(ignored, order, ranks, monkeypatch):
    expected = train(*images(), f"{DENSE} --device cpu").column("loss")
    monkeypatch.setenv("TEST_DEVICE_ORDER", order)
    monkeypatch.setenv("TEST_DEVICE_IGNORES", ignored)
    # The garbage may be NaN on one rank only. The ranks then part ways, and the deadline ends them.
    flags = f"{DENSE} --parallel data={ranks or 1} --timeout 3"
    line = command.command_line(f"train model.onnx --data data.npz --out run {flags}", ranks)
    done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode == 0:
        found = command.Run(Path("run"), done).column("loss")
        assert not np.allclose(found, expected, rtol=1e-3)
    else:
        assert re.search("test device: |weft: .*step ", done.stderr), done.stderr


def test_fault_names_its_step_and_node():
    """It is raised in a replay, after the host has moved on."""
    save_inputs(test_tables.lookup(5, ids=1), test_tables.targets([[0]] * 15 + [[5]]))
    done = weft(f"train model.onnx --data data.npz --out run {TABLE} --no-shuffle", status=1)
    assert re.search("step 4: .*/embed/Gather.*id 5 .*height 5", message_of(done))


def test_fault_on_one_rank_fails_all_ranks_together():
    """The other rank learns of it through the loss, so nothing is aborted."""
    save_inputs(test_tables.lookup(5, ids=1), test_tables.targets([[0]] * 15 + [[5]]))
    flags = f"{TABLE} --no-shuffle --parallel data=2 --shard none"
    done = weft(f"train model.onnx --data data.npz --out run {flags}", 2, status=1)
    assert re.search("step 4: .*/embed/Gather.*id 5 .*height 5", message_of(done))
    assert "MPI_ABORT" not in done.stderr
    assert "the loss is NaN" not in done.stderr


@needs_nccl
@pytest.mark.parametrize(
    ("mishap", "said"),
    [
        ("error 9", "NCCL: remote process exited"),
        ("stop 9", "rank 1 on .* silent"),
    ],
)
def test_nccl_failure_ends_the_job(mishap, said, monkeypatch):
    monkeypatch.setenv("TEST_NCCL_MISHAP", mishap)
    save_inputs(*images())
    done = weft(
        f"train model.onnx --data data.npz --out run {DENSE} --parallel data=2 --timeout 2",
        2,
        status=1,
    )
    assert re.search(rf"weft: rank \d on .*step \d.*{said}", done.stderr), done.stderr
    assert "stand-in was aborted" in done.stderr


def test_gpus_starts_the_ranks(monkeypatch):
    shown = subprocess.check_output([ROOT / "scripts/one-machine.sh", "env"], text=True)
    for name, value in re.findall(r"^(OMPI_MCA_(?:pml|btl|osc))=(.*)", shown, re.MULTILINE):
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,4,6")
    run = train_as_on_cpu(*images(), DENSE, spread="--gpus 2 --parallel data=2")
    assert column(run, "device") == [4, 7]
    assert "2 of the 3 GPUs" in run.done.stderr


@pytest.mark.parametrize(
    ("flags", "ranks", "naming"),
    [
        ("--gpus 5", None, ["--gpus 5", "shows 4"]),
        ("--gpus 2 --device cpu", None, ["--gpus", "--device cpu"]),
        ("--gpus 2 --freeze :", None, ['":"']),
        ("--gpus 3", 2, ["--gpus 3", "started 2"]),
    ],
)
def test_gpus_is_refused(flags, ranks, naming):
    save_inputs(*images())
    assert_refused(f"train model.onnx --data data.npz --out run {DENSE} {flags}", naming, ranks)


def test_rank_without_a_device_takes_the_job_to_the_cpu():
    save_inputs(*images())
    line = command.command_line(f"train model.onnx --data data.npz --out run {DENSE}", 1)
    rank = line[line.index(command.PROGRAM) :]
    line += [":", "-np", "1", "env", "CUDA_VISIBLE_DEVICES=", *rank]
    done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search("using the CPU.*rank 1.*no test device", done.stderr)
    assert not reports(done)


def test_checkpoint_of_the_cpu_resumes_on_the_device():
    """Momentum goes to the device and back, and the first batch is one from the middle."""
    expected = train(*images(), f"{DENSE} --device cpu")
    start = f"train model.onnx --data data.npz --out run {DENSE} --resume"
    for flags in "--steps 2 --device cpu", "--steps 7 --device cuda", "--device cpu":
        done = weft(f"{start} {flags}")
    assert_same_weights(command.Run(Path("run"), done).weights, expected.weights)


def test_sharded_optimizer_state_resumes_on_other_ranks():
    expected = train(*images(), f"{DENSE} --device cpu")
    start = f"train model.onnx --data data.npz --out run {DENSE} --resume --shard optimizer"
    weft(f"{start} --steps 3 --parallel data=3 --transport mpi", 3)
    done = weft(f"{start} --parallel data=2 --transport mpi", 2)
    assert_same_weights(command.Run(Path("run"), done).weights, expected.weights)
