"""The arrays of a tokenized column: padded for a classifier, or joined for a language model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from weft._errors import Refused
from weft.preparing.arrays import Array
from weft.preparing.options import Options
from weft.preparing.output import Output
from weft.preparing.tables.table import Batch, is_text
from weft.preparing.tokenizer import Text, Tokenizer

_LONGEST_BY_DEFAULT = 512  # tokens, which is all that BERT takes
_TEXTS_AT_ONCE = 256


class TextArrays:
    def __init__(self, arrays: Mapping[str, list[str]], options: Options, output: Output) -> None:
        self._columns, self._options = arrays.get("input_ids", []), options
        if len(self._columns) not in (1, 2):
            raise Refused(
                "--tokenizer needs --array input_ids=COLUMN, or two columns for pairs of texts"
            )
        if options.end_token:
            options.refuse("length pad_token", "does not apply to texts that --end-token joins")
            if len(arrays) > 1 or len(self._columns) > 1:
                raise Refused("--end-token joins the rows, so it takes one --array, of one column")
        for name in {"attention_mask", "token_type_ids"} & set(arrays):
            raise Refused(f"--tokenizer makes {name} itself; leave --array {name} out")
        self._tokenizer = Tokenizer(str(options.tokenizer), output.folders)
        self._tokenizer.cut_to(options.length)
        self._length = options.length or 0
        self._pad = self._tokenizer.pad_id(options.pad_token)
        self._end = (
            self._tokenizer.id_of(options.end_token, "--end-token") if options.end_token else None
        )

    def _encode(self, batch: Batch) -> Iterator[tuple[int, list[Any]]]:
        """Some rows at a time, with the place of the first."""
        columns = [batch.cells(column).values.to_pylist() for column in self._columns]
        texts: list[Text] = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            yield (
                start,
                self._tokenizer.encode(texts[start : start + _TEXTS_AT_ONCE], self._end is None),
            )

    def survey(self, batch: Batch) -> None:
        for cells in map(batch.cells, self._columns):
            cells.refuse_empty()
            if not is_text(cells.values):
                raise Refused(f"{cells.at(0)} is no text, which --tokenizer needs")
            if self._end is None:  # among joined texts, an empty one makes up no sample
                cells.refuse_empty(pc.not_equal(pc.utf8_trim_whitespace(cells.values), ""))
        if self._options.length or self._end is not None:
            return
        for start, encoded in self._encode(batch):
            lengths = list(map(len, encoded))
            self._length = max(self._length, *lengths)
            if self._length > _LONGEST_BY_DEFAULT:
                raise Refused(
                    f"{cells.at(start + lengths.index(self._length))} has {self._length} tokens; "
                    "give --length N to cut and pad all texts to what the model takes"
                )

    def start(self, output: Output) -> None:
        shape = (self._length,) if self._end is None else ()
        output.add("input_ids", self._tokenizer.dtype, shape, columns=self._columns)
        if self._end is None:
            output.settings["length"] = self._length
            for name in ["attention_mask", "token_type_ids"][: len(self._columns)]:
                output.add(name, "uint8", shape)

    def _padded(self, encoded: list[Any]) -> dict[str, Array]:
        lengths = np.array(list(map(len, encoded)))
        if lengths.max() > self._length:
            raise Refused(f"--length {self._length} leaves no room beside the special tokens")
        mask = np.arange(self._length) < lengths[:, None]
        arrays = {"input_ids": np.full(mask.shape, self._pad), "attention_mask": mask}
        arrays["input_ids"][mask] = np.concatenate([text.ids for text in encoded])
        if len(self._columns) == 2:
            arrays["token_type_ids"] = np.zeros(mask.shape, np.uint8)
            arrays["token_type_ids"][mask] = np.concatenate([text.type_ids for text in encoded])
        return arrays

    def write(self, batch: Batch, held: Array, output: Output) -> None:
        for start, encoded in self._encode(batch):
            own = held[start : start + len(encoded)]
            if self._end is None:
                for name, rows in self._padded(encoded).items():
                    output.append(name, rows, own)
            else:
                ids = np.concatenate([[*text.ids, self._end] for text in encoded])
                output.append("input_ids", ids, np.repeat(own, [len(t) + 1 for t in encoded]))
