"""Turn rows into token ids. Users' text never becomes a control token, and the end is never cut."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from kagglekit.errors import InputError
from kagglekit.recipes.map_llm import bases
from kagglekit.recipes.map_llm.config import Config

# A token is seldom longer, so a page pasted into a cell need not be tokenised to be cut.
_CHARACTERS_A_TOKEN = 32


class Encoder:
    """`base` is a model's folder, or its tokenizer if that is loaded."""

    def __init__(self, base: Any, config: Config, explanation: str) -> None:
        tokenizer = bases.tokenizer(base) if isinstance(base, Path) else base
        rules = json.loads(tokenizer.backend_tokenizer.to_str())
        # split_special_tokens would leave those that are not marked special, such as <think>.
        rules |= {"added_tokens": [], "padding": None, "truncation": None}
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(rules))
        self._template, self._limit = config.prompt, config.max_tokens
        self._explanation = self._template.fields.index(explanation)

    def __call__(self, rows: Sequence[Sequence[str]]) -> list[list[int]]:
        """The prompt for each row of values, in at most `max_tokens`."""
        most = _CHARACTERS_A_TOKEN * self._limit
        rows = [[value[:most] for value in row] for row in rows]
        texts = [self._template.fill(row) for row in rows]
        ids = [each.ids for each in self._tokenizer.encode_batch_fast(texts)]
        for place, each in enumerate(ids):
            if len(each) > self._limit:
                ids[place] = self._cut(self._tokenizer.encode(texts[place]), rows[place])
            elif not each:  # An empty cell, in a template that is one field.
                ids[place] = self._tokenizer.encode("\n").ids
        return ids

    def _cut(self, encoded: Any, values: Sequence[str]) -> list[int]:
        """The explanation loses its end. Only when little of it is left do other fields too."""
        starts, ends = np.array(encoded.offsets).T
        # A token that opens with the template's space belongs to the field; a closing one does not.
        fields = [
            list(np.flatnonzero((ends > start) & (ends <= end) & (starts < ends)))
            for start, end in self._template.spans(values)
        ]
        excess, keep = len(starts) - self._limit, np.ones(len(starts), bool)
        if excess > sum(map(len, fields)):
            raise InputError(f"The template alone is longer than max_tokens={self._limit}.")
        for _ in range(excess):
            own = fields[self._explanation]
            keep[(own if len(own) > self._limit // 8 else max(fields, key=len)).pop()] = False
        return list(np.array(encoded.ids)[keep].tolist())
