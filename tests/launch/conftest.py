"""Every test works in an empty folder of its own."""

import os

import pytest

pytest.register_assert_rewrite("command", "reference")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pytest_collection_modifyitems(config, items):
    """With TEST_FEWER_RANKS, a case that also runs on three ranks does not on two or four."""
    if not os.environ.get("TEST_FEWER_RANKS"):
        return

    def split(item):
        others = dict(item.callspec.params) if hasattr(item, "callspec") else {}
        return others.pop("ranks", None), (item.path, item.originalname, repr(others))

    cases = {item: split(item) for item in items}
    on_three = {case for ranks, case in cases.values() if ranks == 3}
    dropped = [
        item for item, (ranks, case) in cases.items() if ranks in (2, 4) and case in on_three
    ]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]
