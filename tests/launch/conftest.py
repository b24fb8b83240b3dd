"""Every test works in an empty folder of its own."""

import pytest

pytest.register_assert_rewrite("command", "reference")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
