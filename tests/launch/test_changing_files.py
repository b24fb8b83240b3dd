"""Files that change under a job, or between two jobs, are never trained on unnoticed."""

import contextlib
import errno
import gzip
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import networks
from command import Run, assert_refused, message_of, save_inputs, weft, weights_of
from mishaps import fault, paused, run_ranks, started, wait_until
from networks import normal

TRAIN = "train model.onnx --loss mse --lr 1e-4 --out out"
ENDLESS = f"{TRAIN} --data data.npz --steps 1000000000"
METRICS = Path("out/metrics.jsonl")
ROWS = 5000


@pytest.fixture(autouse=True)
def files(in_own_folder):
    data = {"x": normal(ROWS, 4), "label": normal(ROWS, 3)}
    save_inputs(networks.linear(normal(4, 3)), data)
    shutil.copy("data.npz", "held.npz")
    os.utime("data.npz", (1, 1))


def cut_short(path):
    os.truncate(path, 100)


def write_in_place(path):
    with Path(path).open("r+b") as file:
        file.seek(20000)
        file.write(bytes(64))


def write_and_restore_the_time(path):
    before = Path(path).stat()
    write_in_place(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_under_another_name(path):
    write_in_place(Path(path).rename("moved.npz"))


def save_again(path):
    np.savez(path, x=np.full((ROWS, 4), np.nan, np.float32), label=normal(ROWS, 3))


def assert_ends_naming(job, path):
    errors = job.communicate()[1]
    assert job.returncode == 1, errors
    assert f"{path} has been" in errors


@pytest.mark.parametrize(
    ("harm", "path", "ranks"),
    [
        (cut_short, "data.npz", None),
        (cut_short, "data.npz", 2),
        (cut_short, "held.npz", None),
        (write_in_place, "data.npz", None),
        (write_in_place, "held.npz", 2),
        (write_and_restore_the_time, "data.npz", None),
        (write_under_another_name, "data.npz", None),
        (save_again, "data.npz", None),
    ],
)
def test_data_that_changes_ends_training(harm, path, ranks):
    with started(f"{ENDLESS} --val-data held.npz", METRICS, ranks) as (job, pids):
        with paused(pids):
            harm(path)
        assert_ends_naming(job, path)


def test_a_change_that_one_rank_sees_just_before_a_checkpoint_prevents_it():
    Path("elsewhere").mkdir()
    shutil.copy("data.npz", "elsewhere")
    Path("elsewhere/out").symlink_to("../out")
    Path("pid-1").symlink_to("elsewhere/pid-1")
    prelude = 'test "$OMPI_COMM_WORLD_RANK" = 0 || cd elsewhere'
    with started(ENDLESS, METRICS, 2, prelude) as (job, pids):
        with paused(pids):
            write_in_place("elsewhere/data.npz")
            os.kill(pids[0], signal.SIGUSR1)
        assert_ends_naming(job, "data.npz")
    assert list(Path("out/checkpoints").iterdir()) == []


def replace(path):
    save_again("new.npz")
    Path("new.npz").rename(path)


@pytest.mark.parametrize(
    ("change", "save"),
    [
        (os.unlink, np.savez),
        (replace, np.savez),
        (lambda path: Path(path).chmod(0o600), np.savez),
        (cut_short, np.savez_compressed),
    ],
)
def test_what_leaves_the_batches_as_they_were_does_not_end_training(change, save):
    save("data.npz", **np.load("held.npz"))
    with started(ENDLESS, METRICS) as (job, pids):
        with paused(pids):
            change("data.npz")
            size = METRICS.stat().st_size
        wait_until(job, lambda: METRICS.stat().st_size > size + 1000)
        os.kill(pids[0], signal.SIGUSR1)
        assert job.wait() == 75, job.stderr.read()


def test_a_link_that_is_pointed_elsewhere_does_not_end_training():
    Path("data.npz").rename("first.npz")
    Path("data.npz").symlink_to("first.npz")
    save_again("second.npz")
    with started(ENDLESS, METRICS) as (job, pids):
        with paused(pids):
            Path("data.npz").unlink()
            Path("data.npz").symlink_to("second.npz")
            os.link("first.npz", "archived.npz")
            os.kill(pids[0], signal.SIGUSR1)
        assert job.wait() == 75, job.stderr.read()


def has_reserved_its_output(pid):
    """It is the only file here of over 30 MB."""
    with contextlib.suppress(FileNotFoundError):
        paths = [path for path in Path(f"/proc/{pid}/fd").iterdir() if path.stat().st_size > 3e7]
        return any(path.readlink().parent == Path.cwd() for path in paths)
    return False


@pytest.mark.parametrize("harm", [cut_short, write_in_place, None])
def test_inference_that_is_cut_off_leaves_no_file(harm):
    """Millions of batches last long enough. Without a harm to the data, the job is killed."""
    np.savez("data.npz", x=np.zeros((4 * 10**6, 4), np.uint8))
    os.utime("data.npz", (1, 1))
    with started("run model.onnx --data data.npz --batch 1 --out y.npz", "pid-0") as (job, pids):
        wait_until(job, lambda: has_reserved_its_output(pids[0]))
        if harm:
            harm("data.npz")
            assert_ends_naming(job, "data.npz")
        else:
            os.kill(pids[0], signal.SIGKILL)
            job.wait()
    assert [path for path in Path().glob("y.npz*") if harm or has_nameless_files()] == []


def has_nameless_files():
    try:
        os.close(os.open(".", os.O_TMPFILE | os.O_RDWR))
    except OSError:
        return False
    return True


def test_a_full_disk_leaves_the_old_outputs():
    Path("y.npz").write_text("old")
    prelude = fault("disk-full", Path.cwd().name, errno.ENOSPC)
    done = run_ranks("run model.onnx --data data.npz --batch 64 --out y.npz", None, prelude)
    assert done.returncode == 1
    assert "cannot write y.npz: No space left" in message_of(done)
    assert [path.read_text() for path in Path().glob("y.npz*")] == ["old"]


def save_with_external_data(**unused):
    nodes = [make_node("MatMul", ["x", "w"], ["sum"]), make_node("Add", ["sum", "b"], ["y"])]
    network = networks.assemble(nodes, [4], [3], {"w": normal(4, 3), "b": normal(3), **unused})
    onnx.save(
        network.model, "model.onnx", save_as_external_data=True, location="w", size_threshold=0
    )


def test_external_weights_that_are_cut_short_are_not_saved():
    save_with_external_data(large=normal(256, 256))
    flags = "--freeze b --freeze large --data data.npz --val-data data.npz --keep-best"
    with started(f"{TRAIN} {flags} --steps 1000000000", METRICS) as (job, pids):
        with paused(pids):
            os.truncate("w", 0)
        assert_ends_naming(job, "/w")
    if Path("out/best.onnx").exists():
        np.testing.assert_array_equal(weights_of("out/best.onnx")["large"], normal(256, 256))


def test_a_run_saves_its_small_constants_after_their_file_is_written_over():
    save_with_external_data()
    flags = (
        "--freeze b --data data.npz --val-data data.npz --keep-best --lr 1e-6 --steps 1000000000"
    )
    best = Path("out/best.onnx")
    with started(f"{TRAIN} {flags}", METRICS) as (job, pids):
        with paused(pids):
            Path("w").write_bytes(bytes(60))
            best.unlink(missing_ok=True)
        wait_until(job, best.exists)
        os.kill(pids[0], signal.SIGUSR1)
        assert job.wait() == 75, job.stderr.read()
    np.testing.assert_array_equal(weights_of(best)["b"], normal(3))


LARGE_ROWS = 2**22 + 2**16  # just over the 64 MiB that start-up reads whole
UNSAMPLED = 2**18 + 2**17  # a byte past the first 256 KiB, and before the first sampled block


def flip_a_low_bit(path, offset=UNSAMPLED):
    with Path(path).open("r+b") as file:
        file.seek(offset)
        file.write(b"\1")


def test_a_resume_sees_one_changed_byte_in_a_large_file():
    np.lib.format.open_memmap("x.npy", "w+", np.float32, (LARGE_ROWS, 4))
    np.lib.format.open_memmap("label.npy", "w+", np.uint8, (LARGE_ROWS, 3))
    train = f"{TRAIN} --data x=x.npy --data label=label.npy --resume"
    weft(f"{train} --steps 1")
    os.utime("x.npy", (1, 1))
    weft(f"{train} --steps 2", ranks=2)
    flip_a_low_bit("x.npy")
    assert_refused(f"{train} --steps 3", ["--data (x.npy", "has changed"])


def test_damage_in_a_large_archive_is_found():
    arrays = {"x": np.ones((LARGE_ROWS, 4), "f"), "label": np.zeros((LARGE_ROWS, 3), np.uint8)}
    np.savez("data.npz", **arrays)
    Path("data.gz").write_bytes(gzip.compress(Path("data.npz").read_bytes(), 1))
    weft(f"{TRAIN} --data data.gz --steps 2 --checkpoint-every 1 --lr 0")
    loss = np.mean(normal(4, 3).sum(0) ** 2)
    np.testing.assert_allclose(Run(Path("out"), None).column("loss"), [loss, loss], rtol=1e-5)

    flip_a_low_bit("data.npz", Path("data.npz").read_bytes().index(b"\0\0\x80?", UNSAMPLED))
    done = weft("run model.onnx --data data.npz --batch 65536 --out y.npz", status=1)
    assert 'data.npz: "x": is truncated or corrupt' in message_of(done)
    assert not Path("y.npz").exists()
