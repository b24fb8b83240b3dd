"""Text files, as one long array of tokens."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from weft._errors import Refused
from weft.preparing import streams
from weft.preparing.arrays import count_held_out
from weft.preparing.messages import Progress
from weft.preparing.options import Options
from weft.preparing.output import Output
from weft.preparing.tokenizer import Tokenizer

PIECE = 1 << 16  # characters that are encoded together
_PIECES_AT_ONCE = 16
_CONTEXT = 256  # characters on each side of a cut


def _find_cut(text: str, tokenizer: Tokenizer) -> int | None:
    """A late place where cutting changes no token. Tokenizers differ in what they join, and some
    start each piece with a space, so each place is tried on the text around it."""
    start = max(len(text) - 16 * _CONTEXT, _CONTEXT)
    edges = re.compile(r"\b|(?<=\s)(?=\S)|(?<=\S)(?=\s)").finditer(
        text, start, len(text) - _CONTEXT
    )
    for cut in reversed([edge.start() for edge in edges][1:-1]):
        left, right = text[cut - _CONTEXT : cut], text[cut : cut + _CONTEXT]
        first, second, both = tokenizer.encode([left, right, left + right])
        if first.ids + second.ids == both.ids:
            return cut
    return None


def _pieces(path: Path, options: Options, tokenizer: Tokenizer) -> Iterator[str]:
    with streams.reading(path), streams.open_text(path, options.encoding) as file:
        text = file.read(PIECE)
        while more := file.read(PIECE):
            cut = _find_cut(text, tokenizer) or (len(text) if len(text) >= 16 * PIECE else 0)
            if cut:
                yield text[:cut]
            text = text[cut:] + more
        yield text


def write_text(paths: list[Path], options: Options, output: Output) -> None:
    tokenizer = Tokenizer(str(options.tokenizer), output.folders)
    end = [tokenizer.id_of(options.end_token, "--end-token")] if options.end_token else []
    output.add("input_ids", tokenizer.dtype, ())
    tokens = output.files["input_ids"][0]
    with Progress("writing", "tokens") as progress:
        for path in paths:
            pieces = _pieces(path, options, tokenizer)
            while batch := list(itertools.islice(pieces, _PIECES_AT_ONCE)):
                for encoded in tokenizer.encode(batch):
                    tokens.append(np.array(encoded.ids, tokenizer.dtype))
                    progress.add(len(encoded))
            tokens.append(np.array(end, tokenizer.dtype))
    if tokens.rows == len(paths) * len(end):
        raise Refused(f"{paths[0]} holds no text")
    # The end of the text, as random windows would overlap those that training sees.
    output.held_out = count_held_out(tokens.rows, options.val_share)
    if output.held_out:
        tokens.move_last(output.held_out, output.files["input_ids"][1])
