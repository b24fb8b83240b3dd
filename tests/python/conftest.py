"""Finds the package as build/env.sh does, and the helpers of the command's tests."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = [str(ROOT / "python"), str(ROOT / "tests/launch")]

sys.path += FOLDERS
os.environ["PYTHONPATH"] = os.pathsep.join(FOLDERS)
os.environ["WEFT_HOME"] = str(Path(os.environ.get("WEFT_BUILD", ROOT / "build")).resolve())
pytest.register_assert_rewrite("reference")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
