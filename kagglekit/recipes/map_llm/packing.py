"""Run many prompts as one sequence in which every shared beginning stands once.

The prompts form a tree of tokens, laid out depth first, and a token attends to its ancestors. In
that order the ancestors of a block of tokens are in the block, or are ancestors of its first. So
attention goes block by block, and its masks grow with the number of tokens, not with its square.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kagglekit.errors import InputError

ATTENTION = "kagglekit_tree"
Prompt = list[int]
# Attention kernels are quickest on a multiple of this many keys.
_ALIGNMENT = 16


def _shared(first: Prompt, second: Prompt) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(first), len(second)))


def _in_order(prompts: Sequence[Prompt]) -> Iterator[tuple[int, int]]:
    """Each prompt's number, depth first, and how many tokens it shares with the one before."""
    order = sorted(range(len(prompts)), key=prompts.__getitem__)
    shared = (_shared(*pair) for pair in pairwise([[], *(prompts[row] for row in order)]))
    return zip(order, shared, strict=True)


def split(prompts: Sequence[Prompt], tokens: int) -> list[list[int]]:
    """The prompts' numbers, in groups of neighbours that pack into about `tokens` each."""
    groups, size = list[list[int]](), 0
    for row, shared in _in_order(prompts):
        size += (new := len(prompts[row]) - shared)
        if not groups or (new and size > tokens):
            groups.append([])
            size = len(prompts[row])
        groups[-1].append(row)
    return groups


def pack(prompts: Sequence[Prompt]) -> dict[str, np.ndarray]:
    """`tokens` and their `positions`; the place where each prompt `ends`; and for each block the
    `keys` that it may attend to, with a (blocks, block, keys) mask of those that are `seen`."""
    longest = max(map(len, prompts))
    # Each block gets a copy of its ancestors' keys, so long prompts want long blocks.
    block = max(32, 1 << (longest // 8).bit_length())
    tokens, positions, ends = list[int](), list[int](), np.empty(len(prompts), np.int64)
    # A token's descendants follow it, up to but not including this place.
    until = np.arange(1, sum(map(len, prompts)) + block + 1)
    path = np.empty(longest, np.int64)
    for row, shared in _in_order(prompts):
        length = len(prompts[row])
        path[shared:length] = np.arange(len(tokens), len(tokens) + length - shared)
        tokens += prompts[row][shared:]
        positions += range(shared, length)
        until[path[:length]], ends[row] = len(tokens), path[length - 1]
    starts = np.arange(0, len(tokens), block)
    ancestors = [np.flatnonzero(until[:start] > start) for start in starts]
    queries = starts[:, None] + np.arange(block)
    # The filling is a place after every query, which therefore none sees.
    width = block + -(-max(map(len, ancestors)) // _ALIGNMENT) * _ALIGNMENT
    keys = np.full((len(starts), width), len(until) - 1)
    keys[:, :block] = queries
    for own, earlier in zip(keys, ancestors, strict=True):
        own[block : block + len(earlier)] = earlier
    seen = (keys[:, None] <= queries[..., None]) & (queries[..., None] < until[keys][:, None])
    return {
        "tokens": np.array(tokens),
        "positions": np.array(positions),
        "ends": ends,
        "keys": np.minimum(keys, len(tokens) - 1),
        "seen": seen,
    }


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """An attention function for transformers: (1, heads, tokens, width) to (1, tokens, ...)."""
    if "tree" not in options or options.get("softcap") or options.get("s_aux") is not None:
        raise InputError(f"{type(module).__name__} cannot be packed. Use a Llama or Qwen2 model.")
    keys, bias, longest = options["tree"]
    if (window := options.get("sliding_window")) and window < longest:
        raise InputError(f"This model's window is {window} tokens. Set max_tokens={window}.")
    # On a CPU, attention's backward pass takes twice as long in bfloat16.
    kind, given = query.device.type, value.dtype
    dtype = torch.float32 if kind == "cpu" and torch.is_grad_enabled() else given
    keys, bias = keys.to(query.device), bias.to(query.device, dtype)
    (blocks, _, block, _), count = bias.shape, query.shape[2]
    queries, key, value = (each[0].transpose(0, 1).to(dtype) for each in (query, key, value))
    queries = F.pad(queries, (0, 0, 0, 0, 0, blocks * block - count))
    key, value = (each.index_select(0, keys.flatten()) for each in (key, value))
    queries, key, value = (
        each.unflatten(0, (blocks, -1)).transpose(1, 2) for each in (queries, key, value)
    )
    with torch.autocast(kind, enabled=False):
        output = F.scaled_dot_product_attention(
            queries, key, value, bias, scale=options.get("scaling"), enable_gqa=True
        )
    return output.transpose(1, 2).flatten(0, 1)[None, :count].to(given), None


def last_states(
    decoder: Any, tokens: Tensor, positions: Tensor, ends: Tensor, keys: Tensor, seen: Tensor
) -> Tensor:
    """(prompts, width): what `decoder` holds at the end of each prompt of a `pack`."""
    bias = torch.where(seen[:, None], 0.0, -torch.inf).to(decoder.dtype)
    states: Tensor = decoder(
        input_ids=tokens[None],
        position_ids=positions[None],
        use_cache=False,
        tree=(keys, bias, int(positions.max()) + 1),
    )[0][0]
    return states[ends.to(states.device)]
