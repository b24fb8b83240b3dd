"""What the tests of `weft prepare` share. Each writes the folder d."""

import importlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

import weft

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "a", "cat", "dog", "sat"]


def library(name):
    """Debian packs no pyarrow, so its tests may be skipped, but never in CI."""
    is_required = os.environ.get("WEFT_REQUIRE_LIBRARIES")
    return importlib.import_module(name) if is_required else pytest.importorskip(name)


def load(folder="d"):
    return {path.stem: np.load(path) for path in Path(folder).glob("*.npy")}


def arrays_of(source, **flags):
    return load(weft.prepare(source, out="d", overwrite=True, **flags))


def record_of():
    return json.loads(Path("d/prepared.json").read_text())


def refusal(source, **flags):
    with pytest.raises(weft.Refused) as raised:
        weft.prepare(source, out="d", **flags)
    return str(raised.value)


def write_tokenizer():
    """Of WORDS, and in BERT's manner. Its own truncation must not be obeyed."""
    tokenizer = {
        "version": "1.0",
        "truncation": {
            "max_length": 4,
            "strategy": "LongestFirst",
            "stride": 0,
            "direction": "Right",
        },
        "added_tokens": [],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece",
            "vocab": {word: number for number, word in enumerate(WORDS)},
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }
    Path("tokenizer.json").write_text(json.dumps(tokenizer))
