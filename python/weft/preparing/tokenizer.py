"""A Hugging Face tokenizer, from version 0 or 1 of the `tokenizers` package."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from weft._errors import Refused
from weft.preparing import record
from weft.preparing.messages import listing, quote

Text = str | tuple[str, str]


def _load(name: str) -> str:
    """Its tokenizer.json."""
    path = Path(name, record.TOKENIZER) if Path(name).is_dir() else Path(name)
    try:
        if Path(name).exists() or name.endswith(".json"):
            return str(tokenizers.Tokenizer.from_str(path.read_text("utf-8")).to_str())
        return str(tokenizers.Tokenizer.from_pretrained(name).to_str())
    except Exception as error:  # the package raises no narrower class
        raise Refused(
            f"cannot load the tokenizer {name}: {' '.join(str(error).split())[:300]}; expected a "
            "tokenizer.json, its folder, or a model on Hugging Face that has one"
        ) from None


class Tokenizer:
    """It neither pads nor cuts, whatever its file says, unless `cut_to` has been called."""

    def __init__(self, name: str, folders: Sequence[Path]) -> None:
        """Keeps a copy in each of the folders."""
        text = _load(name)
        for folder in folders:
            (folder / record.TOKENIZER).write_text(text, "utf-8")
        self._name, self._settings = name, json.loads(text)
        self.cut_to(None)
        self._ids: dict[str, int] = self._encoder.get_vocab()
        self.dtype = "uint16" if max(self._ids.values(), default=0) < 2**16 else "int32"

    def cut_to(self, length: int | None) -> None:
        cut = {"direction": "Right", "max_length": length, "strategy": "LongestFirst", "stride": 0}
        settings = self._settings | {"padding": None, "truncation": cut if length else None}
        loaded = tokenizers.Tokenizer.from_str(json.dumps(settings))
        self._encoder = loaded.compile() if hasattr(loaded, "compile") else loaded

    def encode(self, texts: Sequence[Text], special_tokens: bool = False) -> list[Any]:
        """Each result has `ids` and `type_ids`."""
        try:
            return list(self._encoder.encode_batch(list(texts), add_special_tokens=special_tokens))
        except Exception as error:
            raise Refused(f"the tokenizer {self._name} cannot encode the text: {error}") from None

    def id_of(self, token: str, flag: str) -> int:
        if token not in self._ids:
            added = [entry["content"] for entry in self._settings.get("added_tokens", [])]
            raise Refused(
                f"{flag}: {self._name} has no token {quote(token)}; its special tokens are "
                f"{listing(added) or 'none'}"
            )
        return self._ids[token]

    def pad_id(self, token: str | None) -> int:
        if token:
            return self.id_of(token, "--pad-token")
        if padding := self._settings.get("padding"):
            return int(padding["pad_id"])
        return next((self._ids[t] for t in ("[PAD]", "<pad>", "<|pad|>") if t in self._ids), 0)
