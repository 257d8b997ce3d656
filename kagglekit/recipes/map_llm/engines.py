"""The two back ends. Each loads one folder of weights, and scores prompts for any model on it."""

import gc
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from kagglekit import processes, tensors
from kagglekit.errors import InputError
from kagglekit.recipes.map_llm import (
    adapter,
    bases,
    hardware,
    label_tokens,
    packed,
    proof,
    rescale,
    tokens,
)
from kagglekit.recipes.map_llm.config import Serving
from kagglekit.recipes.map_llm.data import Rows
from kagglekit.recipes.map_llm.packing import Prompt
from kagglekit.recipes.map_llm.saved import Model
from kagglekit.recipes.map_llm.worker import Worker

Scorer = Callable[[Sequence[Prompt]], np.ndarray]
_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_VLLM_ON_GPU = {"block_size": 16, "gpu_memory_utilization": 0.9}  # 64 would miss most prefixes.
_VLLM_ON_CPU = {"block_size": 32, "gpu_memory_utilization": 0.2, "kv_cache_memory_bytes": 2**28}


class Engine:
    """`folder` is a base for the adapters of `models`, or one merged model with its `label_ids`."""

    name: str

    def __init__(self, folder: Path, models: Sequence[Model], options: Serving) -> None:
        self.folder, self.precision = folder, hardware.precision(options.precision)
        self._tokenizer = bases.tokenizer(folder)
        self.label_ids = label_tokens.find(self._tokenizer, len(models[0].run.classes))
        self.quantised, cards = bases.is_quantised(folder), processes.cards()
        if options.gpus and options.gpus > len(cards):
            raise InputError(f"gpus={options.gpus}, but this process has {len(cards)}.")
        self.cards = cards[: options.gpus or None]
        self._scales: dict[str, torch.Tensor] | None = None

    def _scoring(self, adapted: Path) -> AbstractContextManager[Scorer]:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    @contextmanager
    def serving(self, model: Model) -> Iterator[Callable[[Rows], np.ndarray]]:
        """A function from rows to logits, once it has reproduced the model's example."""
        encode = tokens.Encoder(self._tokenizer, model.config, model.explanation)
        with self._adapter(model) as adapted, self._scoring(adapted) as score:

            def logits(values: Sequence[Sequence[str]]) -> np.ndarray:
                return proof.require_finite(model, score(encode(values)), self.precision)

            if example := model.record["example"]:
                arithmetic = "4-bit" if self.quantised else self.precision
                where = f"{self.name} on {self.folder}"
                proof.check(model, logits(example["rows"]), arithmetic, where)
            yield lambda rows: logits(model.key.values(rows, model.config))

    @contextmanager
    def _adapter(self, model: Model) -> Iterator[Path]:
        if self.label_ids or not model.record["example"] or not rescale.is_awq(self.folder):
            yield model.folder
            return
        if self._scales is None:
            self._scales = rescale.scales(tensors.load(model.folder / rescale.SIZES), self.folder)
        with tempfile.TemporaryDirectory(prefix="kagglekit-") as scratch:
            changes = rescale.apply(tensors.load(model.folder / adapter.WEIGHTS), self._scales)
            tensors.save(Path(scratch, adapter.WEIGHTS), changes)
            for name in (adapter.SETTINGS, adapter.HEAD):
                shutil.copyfile(model.folder / name, Path(scratch, name))
            yield Path(scratch)


class Transformers(Engine):
    name = "transformers"

    def __init__(self, folder: Path, models: Sequence[Model], options: Serving) -> None:
        super().__init__(folder, models, options)
        cards = {n: torch.cuda.get_device_properties(n).total_memory for n in self.cards}
        how: dict[str, Any] = {}
        if not self.quantised:
            sizes = list(cards.values()) or [psutil.virtual_memory().total]
            skeleton = bases.skeleton(folder)
            how["nf4"] = hardware.needs_nf4(skeleton, self.precision, sum(sizes))
            how["nf4"] |= models[0].on_nf4 and not self.label_ids
            self.quantised = how["nf4"]
            if not hardware.needs_nf4(skeleton, self.precision, sizes[0]):
                cards = dict(list(cards.items())[:1])
        if cards:
            placement = "balanced" if len(cards) > 1 else {"": self.cards[0]}
            how |= {"device_map": placement, "max_memory": cards}
        self._model = packed.load(folder, self.precision, **how)
        self._size = self._model.num_parameters()

    def _scoring(self, adapted: Path) -> AbstractContextManager[Scorer]:
        if not self.label_ids:
            return packed.serving(self._model, adapted)
        head = self._model.get_output_embeddings().weight[self.label_ids].float()
        return nullcontext(partial(packed.logits, self._model, head))

    def close(self) -> None:
        self._model = None
        # The next base needs the room. A small one on a CPU is not worth the search.
        if self.cards or self._size > packed.SMALL:
            gc.collect()
            torch.cuda.empty_cache()


class Vllm(Engine):
    name = "vllm"

    def __init__(self, folder: Path, models: Sequence[Model], options: Serving) -> None:
        super().__init__(folder, models, options)
        if processes.launched():
            raise InputError(
                "vLLM shares its work over the GPUs itself. Predict without torchrun or "
                "accelerate launch, or with --backend transformers."
            )
        arguments: dict[str, Any] = {
            "model": str(folder),
            "dtype": str(bases.DTYPES[self.precision]).removeprefix("torch."),
            "tensor_parallel_size": max(1, len(self.cards)),
            "max_model_len": max(model.config.max_tokens for model in models) + 1,
            "enable_prefix_caching": True,
            # Nothing is generated, so CUDA graphs would only cost memory and minutes.
            "enforce_eager": True,
            **(_VLLM_ON_GPU if self.cards else _VLLM_ON_CPU),
        }
        if self.label_ids:
            arguments |= {"logprobs_mode": "raw_logits", "max_logprobs": -1}
        else:
            # vLLM gives the last hidden state, and the head is applied to that in float32.
            rank = max(model.member.lora_rank for model in models)
            arguments |= {"runner": "pooling", "convert": "embed", "enable_lora": True}
            arguments["pooler_config"] = {"pooling_type": "LAST", "use_activation": False}
            arguments["max_lora_rank"] = min(each for each in _VLLM_RANKS if each >= rank)
        self._worker, self._served = Worker("vllm"), 0
        self._worker.ask(arguments | options.vllm)

    def _scoring(self, adapted: Path) -> AbstractContextManager[Scorer]:
        self._served += 1
        request: dict[str, Any] = {"label_ids": self.label_ids}
        if not self.label_ids:
            head = str((adapted / adapter.HEAD).absolute())
            request = {"adapter": str(adapted.absolute()), "number": self._served, "head": head}

        def score(prompts: Sequence[Prompt]) -> np.ndarray:
            # In order, neighbours find their prefix in the cache.
            distinct = sorted(set(map(tuple, prompts)))
            found = self._worker.ask(request | {"prompts": distinct})
            by_prompt = dict(zip(distinct, found, strict=True))
            return np.array([by_prompt[tuple(prompt)] for prompt in prompts], np.float32)

        return nullcontext(score)

    def close(self) -> None:
        self._worker.close()


ENGINES: dict[str, type[Engine]] = {each.name: each for each in (Transformers, Vllm)}
