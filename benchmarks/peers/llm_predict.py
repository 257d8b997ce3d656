"""Length-sorted batches on merged weights, with the head's rows alone, at the last position."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers


@torch.inference_mode()
def sorted_batches(model, tokenizer, head, texts, size):
    ids = tokenizer(texts)["input_ids"]
    order, logits = np.argsort([*map(len, ids)]), torch.empty(len(ids), len(head))
    for start in range(0, len(ids), size):
        rows = order[start : start + size]
        batch = tokenizer.pad({"input_ids": [ids[row] for row in rows]}, padding_side="right")
        ends = [len(ids[row]) - 1 for row in rows]
        # Filling on the right needs no mask, which keeps attention on its fastest path.
        inputs = torch.tensor(batch["input_ids"], device=model.device)
        states = model.base_model(inputs, use_cache=False)[0]
        logits[rows] = states[range(len(rows)), ends].float().cpu() @ head.T
    return logits.numpy()


def main(merged, head, prompts, size, out):
    gpu = torch.cuda.is_available()
    how = {
        "dtype": torch.bfloat16 if gpu else torch.float32,
        "device_map": "cuda" if gpu else "cpu",
    }
    model = transformers.AutoModelForCausalLM.from_pretrained(merged, **how)
    tokenizer = transformers.AutoTokenizer.from_pretrained(merged)
    texts = json.loads(Path(prompts).read_text())
    logits = sorted_batches(model, tokenizer, torch.load(head), texts, int(size))
    pd.DataFrame(np.argsort(-logits)[:, :3]).to_csv(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
