"""These tests run inside scripts/two-hosts.sh and slurm.sh, and share helpers with tests/launch."""

import os
import socket
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "launch"))
pytest.register_assert_rewrite("command", "jobs", "reference")

from command import BUILD  # noqa: E402


@pytest.fixture(autouse=True)
def as_a_user(tmp_path, monkeypatch):
    """The tests cut a link and submit jobs, which they must not do to a real network or cluster."""
    if socket.gethostname() != "first" or not Path("/run/bin/on-second").exists():
        pytest.exit("run these tests through `make test-cluster`", returncode=2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(BUILD / "bin"), prepend=os.pathsep)
