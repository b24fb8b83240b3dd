"""TensorBoard's event files, decoded from the TFRecord format and the numbers of Event's fields."""

import struct
import time
from pathlib import Path

import numpy as np
import pytest

import networks
from command import Run, save_inputs, weft
from mishaps import fault, run_ranks

TRAIN = (
    "train model.onnx --data data.npz --out out --loss cross-entropy --batch 4 --optimizer sgd "
    "--val-data data.npz --metric f1"
)
WALL_TIME, STEP, FILE_VERSION, SUMMARY, SESSION_LOG = 1, 2, 3, 5, 7


@pytest.fixture(autouse=True)
def files(in_own_folder):
    save_inputs(networks.perceptron(), networks.classes(8))


def crc32c(data):
    crc = 0xFFFFFFFF
    for bit in np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").tolist():
        crc = crc >> 1 ^ (0x82F63B78 if (crc ^ bit) & 1 else 0)
    return crc ^ 0xFFFFFFFF


def checked(data, size):
    """The first `size` bytes, and what follows their checksum."""
    crc = crc32c(data[:size])
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    assert data[size : size + 4] == struct.pack("<I", masked)
    return data[:size], data[size + 4 :]


def varint(data):
    size = next(i for i, byte in enumerate(data) if byte < 128) + 1
    return sum((byte & 127) << 7 * i for i, byte in enumerate(data[:size])), data[size:]


def fields(data):
    while data:
        key, data = varint(data)
        value, data = varint(data) if key & 7 in (0, 2) else ({1: 8, 5: 4}[key & 7], data)
        if key & 7:
            value, data = data[:value], data[value:]
        yield key >> 3, value


def events_of(path):
    data = path.read_bytes()
    while data:
        length, data = checked(data, 8)
        event, data = checked(data, int.from_bytes(length, "little"))
        yield dict(fields(event))


def event_files():
    return sorted(Path("out").rglob("events.out.tfevents.*.weft"))


def scalars():
    """Each tag's steps and values, as a reader gets them that only joins the files."""
    found = {}
    for path in event_files():
        version, start, *events = events_of(path)
        assert version[FILE_VERSION] == b"brain.Event:2"
        assert (list(fields(start[SESSION_LOG])), start[STEP]) == ([(1, 1)], events[0][STEP])
        for event in events:
            assert abs(struct.unpack("<d", event[WALL_TIME])[0] - time.time()) < 600
            for _, scalar in fields(event[SUMMARY]):
                (_, tag), (_, value) = fields(scalar)
                found.setdefault(tag.decode(), []).append(
                    (event[STEP], *struct.unpack("<f", value))
                )
    return found


def assert_events_follow_metrics(steps, tags):
    found, run = scalars(), Run(Path("out"), None)
    lengths = np.diff([0, *run.column("seconds")])
    expected = np.column_stack([np.arange(1, steps + 1), 4 / lengths])
    np.testing.assert_allclose(found.pop("throughput"), expected, rtol=1e-4)
    assert set(found) == {"loss", "lr", "val_loss", "val_accuracy", "val_f1", *tags}
    for tag, points in found.items():
        np.testing.assert_allclose(points, [(r["step"], r[tag]) for r in run.records(tag)], 2e-7)


def test_each_step_is_there_once_after_a_kill_and_a_torn_record():
    assert crc32c(b"123456789") == 0xE3069283  # the standard's check value
    flags = f"{TRAIN} --clip-norm 0.1 --checkpoint-every 3 --resume"
    killed = run_ranks(f"{flags} --steps 8", None, fault("kill", "step-00000006", count=1))
    assert killed.returncode in (-9, 137)
    assert scalars()["loss"][-1][0] == 6
    weft(f"{flags} --steps 5")
    last = event_files()[-1]
    last.write_bytes(last.read_bytes() + last.read_bytes()[:20])
    weft(f"{flags} --steps 8")
    assert len(event_files()) == 3
    assert_events_follow_metrics(8, ["grad_norm"])
    assert "<h2>Gradient norm" in Path("out/report.html").read_text()


def test_an_overwrite_replaces_the_events_with_the_metrics_and_spares_those_of_others():
    weft(f"{TRAIN} --steps 5 --clip-norm 1")
    (old,) = event_files()
    contents, foreign = old.read_bytes(), Path("out/events.out.tfevents.1.host.7.0")
    foreign.write_text("not weft's")
    run_ranks(f"{TRAIN} --steps 4 --overwrite", None, fault("kill", "step-00000004", count=1))
    assert (old.read_bytes(), len(event_files())) == (contents, 2)
    weft(f"{TRAIN} --steps 3 --overwrite --checkpoint-every 1")
    (new,) = event_files()
    assert new.parent == old.parent
    assert new.name > old.name
    assert_events_follow_metrics(3, [])
    assert foreign.read_text() == "not weft's"
