"""DIR/report.html, as a browser would read it."""

import os
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import networks
from command import Run, message_of, save_inputs, weft
from networks import classes

TRAIN = "train model.onnx --data data.npz --loss cross-entropy --batch 4"


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.elements, self.text = [], ""
        self.source = Path(folder, "report.html").read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def lines(self, kind):
        """The vertices of each chart's line of that kind."""
        paths = [a["d"] for tag, a in self.elements if tag == "path" and a["class"] == kind]
        return [np.array(re.findall(r"(\d+) (\d+)", path), float) for path in paths]


@pytest.fixture(autouse=True)
def files(in_own_folder):
    save_inputs(networks.perceptron(), classes(12))


def test_it_covers_the_whole_run_after_a_stop_and_a_resume():
    flags = f"{TRAIN} --val-data data.npz --lr 0.05 --warmup 3 --steps 9 --out out --resume"
    stop = weft(f"{flags} --max-time 0.000001", status=75)
    assert message_of(stop).removeprefix("weft: ") in Page("out").text

    run = Run(Path("out"), weft(f"{flags} --parallel data=2", ranks=2))
    page = Page("out")
    assert "finished · 9 of 9 steps" in page.text
    for key, kind in [("loss", "training"), ("val_loss", "validation")]:
        line, records = page.lines(kind)[0], run.records(key)
        assert line[:, 0] == pytest.approx([10000 * r["step"] / 9 for r in records], abs=1)
        assert np.corrcoef(line[:, 1], run.column(key))[0, 1] < -0.99999
    assert f"{run.column('val_loss')[-1]:.4g}" in page.text
    assert len(page.lines("resume")) == page.source.count("<figure>") == 4
    assert re.findall(r"The job to step \d · --parallel data=(\d)", page.text) == ["1", "2"]

    weft(flags)  # has nothing left to do, and so no layout to show
    assert Page("out").source == page.source


def test_a_diverged_run_has_one_in_which_names_stay_text():
    name = "<script>a</script> & \"b' é"
    Path(name).mkdir(parents=True)
    odd = os.fsdecode(b"<img src=\xff>.npz")
    Path(odd).symlink_to("data.npz")
    flags = f"--val-data '{odd}' --optimizer sgd --lr 1e38 --steps 50 --out {shlex.quote(name)}"
    done = weft(f"{TRAIN} {flags}", status=1)
    page = Page(name)
    assert "failed" in page.text
    assert message_of(done).removeprefix("weft: ") in page.text
    assert "as rank 0 saw it" in page.text
    assert page.text.count(name) == 2
    assert "<img src=?>.npz" in page.text
    assert not {tag for tag, _ in page.elements} & {"script", "img", "link"}
    assert not re.search(r"href|url\(|@import|://", page.source)


@pytest.mark.parametrize("obstacle", [Path.mkdir, lambda path: path.write_text("mine")])
def test_a_run_does_without_a_report_that_cannot_be_written(obstacle):
    Path("out").mkdir()
    path = Path("out/report.html")
    obstacle(path)
    done = weft(f"{TRAIN} --out out")
    assert done.stderr.count("the report was not written: out/report.html") == 1
    assert Path("out/model.onnx").exists()
    assert path.is_dir() or path.read_text() == "mine"
