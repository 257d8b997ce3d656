"""Serve label logits with vLLM. The first request holds the arguments of `vllm.LLM`."""

from typing import Any

# vLLM takes no more `logprob_token_ids` in one request.
_MOST_IDS = 128


class Server:
    llm: Any = None

    def __call__(self, request: dict[str, Any]) -> Any:
        if self.llm is None:
            return self.start(request)
        prompts = [{"prompt_token_ids": ids} for ids in request.pop("prompts")]
        return (self.merged if "label_ids" in request else self.adapted)(prompts, **request)

    def start(self, arguments: dict[str, Any]) -> None:
        from vllm import LLM
        from vllm.config import PoolerConfig

        if "pooler_config" in arguments:
            arguments["pooler_config"] = PoolerConfig(**arguments["pooler_config"])
        self.llm = LLM(**arguments)

    def merged(self, prompts: list[Any], label_ids: list[int]) -> Any:
        from vllm import SamplingParams

        logits: list[list[float]] = [[] for _ in prompts]
        for start in range(0, len(label_ids), _MOST_IDS):
            ids = label_ids[start : start + _MOST_IDS]
            # allowed_token_ids would report the likeliest tokens from before its mask.
            asked = SamplingParams(
                max_tokens=1, temperature=0, logprob_token_ids=ids, detokenize=False
            )
            outputs = self.llm.generate(prompts, asked, use_tqdm=False)
            for row, output in zip(logits, outputs, strict=True):
                row += [output.outputs[0].logprobs[0][token].logprob for token in ids]
        return logits

    def adapted(self, prompts: list[Any], adapter: str, number: int, head: str) -> Any:
        from safetensors.torch import load_file
        from vllm.lora.request import LoRARequest

        lora, weights = LoRARequest(str(number), number, adapter), load_file(head)["head"]
        outputs = self.llm.encode(prompts, lora_request=lora, pooling_task="embed", use_tqdm=False)
        return [(weights @ output.outputs.data.float().cpu()).tolist() for output in outputs]


if __name__ == "__main__":
    import lines

    lines.answer(Server())
