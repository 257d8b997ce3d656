"""Quantise a model to 4 bits with llm-compressor's AWQ."""

from typing import Any


def quantise(request: dict[str, Any]) -> None:
    from llmcompressor import oneshot  # isort: skip (the one that may be missing comes first)
    import torch
    from compressed_tensors.quantization import preset_name_to_scheme
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from llmcompressor.modifiers.transform.awq import AWQModifier
    from llmcompressor.pipelines.cache import IntermediatesCache
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from datasets import Dataset  # type: ignore[attr-defined]

    if not request:
        return
    if not torch.cuda.is_available():  # Pinning memory needs a GPU.
        IntermediatesCache.pin_memory = lambda *_, **__: None
    source, prompts = request["source"], request["prompts"]
    dtype = "auto" if torch.cuda.is_available() else torch.float32
    model: Any = AutoModelForCausalLM.from_pretrained(source, dtype=dtype, use_safetensors=True)
    tokenizer: Any = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    scheme = preset_name_to_scheme("W4A16_ASYM", ["Linear"])
    scheme.weights.group_size = request["group_size"]
    rounding = QuantizationModifier(config_groups={"group_0": scheme}, ignore=["lm_head"])
    masks = [[1] * len(prompt) for prompt in prompts]
    oneshot(
        model=model,
        processor=tokenizer,
        dataset=Dataset.from_dict({"input_ids": prompts, "attention_mask": masks}),
        recipe=[AWQModifier(duo_scaling="both"), rounding],
        num_calibration_samples=len(prompts),
        shuffle_calibration_samples=False,
        tie_word_embeddings=model.config.tie_word_embeddings,
    )
    model.save_pretrained(request["target"], save_compressed=True)
    tokenizer.save_pretrained(request["target"])


if __name__ == "__main__":
    import lines

    lines.answer(quantise)
