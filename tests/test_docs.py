"""The links, anchors and source files that the docs name exist."""

import re
from fnmatch import fnmatch
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = [
    folder.name
    for folder in ROOT.iterdir()
    if folder.is_dir() and not re.match(r"build|runs$|\.(?!ci$)", folder.name)
]
TREE = [path for folder in FOLDERS for path in [ROOT / folder, *(ROOT / folder).rglob("*")]]
PAGES = sorted([*ROOT.glob("*.md"), *(path for path in TREE if path.suffix == ".md")])
# Other projects' headers, and the files that a page tells its reader to write.
NOT_IN_THE_TREE = {"mpi.h", "flip.c"}
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def is_missing(word):
    """A path from the root must exist. A C file may be named by the end of its path alone."""
    if word in NOT_IN_THE_TREE or not re.fullmatch(r"[\w./*-]+", word):
        return False
    if "/" in word and word.split("/")[0] in FOLDERS:
        return not any(ROOT.glob(word.rstrip("/")))
    is_c = re.search(r"\w\.(c|h|cu)$", word)
    return bool(is_c) and not any(fnmatch(str(path), f"*/{word}") for path in TREE)


@each_page
def test_links_and_anchors_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))
    assert [link for link in links if not resolves(link, page)] == []


@each_page
def test_named_sources_exist(page):
    words = " ".join(re.findall(r"`([^`]+)`", prose_of(page))).split()
    for language, block in CODE_BLOCK.findall(page.read_text()):
        words += [word for word in block.split() if "/" in word and language == "sh"]
    assert [word for word in words if is_missing(word)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\(docs/(.*?)\)", prose_of(ROOT / "README.md"), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_the_pages_that_sources_point_to_exist():
    sources = [path for path in TREE if path.suffix in (".c", ".h", ".py", ".sh", ".cmake")]
    pointers = {
        pointer
        for path in [*sources, ROOT / "Makefile"]
        for pointer in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    }
    assert pointers
    assert [pointer for pointer in pointers if not resolves(pointer, ROOT / "README.md")] == []
