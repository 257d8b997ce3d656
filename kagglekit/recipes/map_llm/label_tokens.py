"""Give a causal language model a special token for each label."""

from typing import Any


def _names(count: int) -> list[str]:
    """Numbers, since a label may be a word that the model knows."""
    return [f"<|kagglekit_label_{number}|>" for number in range(count)]


def find(tokenizer: Any, count: int) -> list[int]:
    """The tokens' ids in a merged model. A base has none."""
    known = tokenizer.get_added_vocab()
    return [known[name] for name in _names(count) if name in known]


def add(model: Any, tokenizer: Any, count: int) -> list[int]:
    """The tokens' ids. Each starts as the mean of the other tokens."""
    names = _names(count)
    tokenizer.add_tokens(names, special_tokens=True)
    ids: list[int] = tokenizer.convert_tokens_to_ids(names)
    # Qwen's table has spare rows, and its kernels rely on its size. So it never shrinks.
    if max(ids) >= model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(max(ids) + 1, pad_to_multiple_of=64, mean_resizing=False)
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        layer.weight.data[ids] = layer.weight.data[: min(ids)].float().mean(0).to(layer.weight)
    return ids
