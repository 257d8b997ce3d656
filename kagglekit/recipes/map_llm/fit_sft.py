"""Train as published: QLoRA through TRL's SFTTrainer, to follow each prompt with a label token."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.state import AcceleratorState

from kagglekit import files, processes
from kagglekit.errors import InputError
from kagglekit.recipes.map_llm import adapter, bases, label_tokens
from kagglekit.recipes.map_llm.config import Config, Member
from kagglekit.recipes.map_llm.lesson import Lesson
from kagglekit.recipes.map_llm.packing import Prompt
from kagglekit.training import loop

_IGNORED = -100
# Marks a checkpoint that was written to its end.
_WHOLE = "whole"


def _with_lora(model: Any, ids: list[int], member: Member, config: Config) -> Any:
    peft = bases.library("peft")
    trained: dict[str, Any] = {"modules_to_save": ["lm_head"], "trainable_token_indices": ids}
    if model.get_output_embeddings().weight is model.get_input_embeddings().weight:
        # PEFT refuses the published settings for a head that is also the embedding.
        trained = {"trainable_token_indices": {"lm_head": ids}}
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=member.lora_rank,
        lora_alpha=member.lora_alpha,
        lora_dropout=config.lora_dropout,
        target_modules=sorted({name.rpartition(".")[2] for name in adapter.shapes(model)}),
        **trained,
    )
    try:
        model = peft.get_peft_model(model, lora)
    except ImportError as error:  # Colab's torchao is too old for its PEFT, on a float base.
        raise InputError(f"PEFT cannot start: {error}. Upgrade or uninstall that.") from None
    if not hasattr(head := model.get_output_embeddings(), "bias"):
        head.bias = None  # TRL reads it, and PEFT's wrapper for a few rows has none.
    return model


@processes.once
def _mark_whole(checkpoint: Path) -> None:
    for path in filter(Path.is_file, checkpoint.rglob("*")):
        files.settle(path)
    files.write_text(checkpoint / _WHOLE, "")


@processes.once
def _keep_newest(folder: Path) -> Path | None:
    """The last whole checkpoint in `folder`. All others are deleted."""
    whole = [path.parent for path in folder.glob(f"checkpoint-*/{_WHOLE}")]
    newest = max(whole, key=lambda path: int(path.name.partition("-")[2]), default=None)
    for other in set(folder.glob("checkpoint-*")) - {newest}:
        files.remove(other)
    return newest


def _watcher(name: str) -> Any:
    class Watcher(bases.library("transformers").TrainerCallback):  # type: ignore[misc]
        """Keeps one whole checkpoint, and stops on NaN."""

        def _rest(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            self.saved_at, self.saved_step = time.monotonic(), state.global_step

        def _before_saving(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
            # A step that ends an epoch would be saved again, in place, over the only checkpoint.
            control.should_save &= state.global_step != self.saved_step
            if control.should_save:
                control.should_log = True  # A checkpoint does not hold the losses since the last.
                trained = (pair for pair in model.named_parameters() if pair[1].requires_grad)
                loop.require_finite(name, trained, state.global_step)

        on_train_begin, on_epoch_end = _rest, _before_saving

        def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
            waited = processes.each(lambda: time.monotonic() - self.saved_at)
            control.should_save |= max(waited) > loop.CHECKPOINT_SECONDS
            self._before_saving(args, state, control, **others)

        def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
            if not np.isfinite(logs.get("loss", 0)):
                raise loop.diverged(name, f"the loss is {logs['loss']} by step {state.global_step}")

        def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            _mark_whole(Path(args.output_dir, f"checkpoint-{state.global_step}"))
            _keep_newest(Path(args.output_dir))
            self._rest(args, state, control)

    return Watcher()


def trainer(
    model: Any,
    tokenizer: Any,
    lesson: Lesson,
    prompts: Sequence[Prompt],
    member: Member,
    *,
    precision: str,
    seed: int,
    checkpoint: Path,
) -> tuple[Any, list[int]]:
    """An SFTTrainer, and the labels' tokens. `model` is changed for good."""
    config, trl = lesson.config, bases.library("trl")
    ids = label_tokens.add(model, tokenizer, len(lesson.key.classes))
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    pairs = list(zip(prompts, np.take(ids, lesson.targets.argmax(1)).tolist(), strict=True))
    columns = {
        "input_ids": [[*prompt, label] for prompt, label in pairs],
        "labels": [[*[_IGNORED] * len(prompt), label] for prompt, label in pairs],
    }
    # Accelerate insists on a process's first precision, and a notebook trains many models.
    AcceleratorState._reset_state(reset_partial_state=True)
    arguments = trl.SFTConfig(
        output_dir=str(checkpoint),
        num_train_epochs=config.epochs,
        per_device_train_batch_size=config.batch_size,
        gradient_accumulation_steps=config.accumulation,
        learning_rate=member.learning_rate,
        weight_decay=config.weight_decay,
        warmup_steps=config.warmup,
        max_grad_norm=config.max_grad_norm,
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        use_cpu=model.device.type == "cpu",
        seed=seed,
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
        save_strategy="epoch",
        logging_steps=0.025,
        logging_nan_inf_filter=False,
        report_to="none",
        ddp_find_unused_parameters=False,
        **{bases.get_checkpointing_name(): config.checkpointing},
    )
    # Of Kaggle's two GPUs the model is on one. TRL refuses to spread it by DataParallel.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    made = trl.SFTTrainer(
        model=_with_lora(model, ids, member, config),
        args=arguments,
        train_dataset=bases.library("datasets").Dataset.from_dict(columns),
        processing_class=tokenizer,
    )
    for weight in made.model.parameters():
        # A scaler needs float32, and some versions of TRL make these bfloat16 whatever is asked.
        if weight.requires_grad and precision != "bf16":
            weight.data = weight.data.float()
    return made, ids


@torch.no_grad()
def label_rows(model: Any, ids: list[int]) -> torch.Tensor:
    """The rows of `lm_head` for the tokens `ids`, however PEFT has wrapped it."""
    layer = model.get_output_embeddings()
    if tokens := getattr(layer, "token_adapter", None):
        return torch.as_tensor(tokens.get_merged_weights(tokens.active_adapters)[ids].float())
    return torch.as_tensor(layer.weight[ids].float())


def fit(
    base: Path, model: Any, lesson: Lesson, prompts: Sequence[Prompt], member: Member, **how: Any
) -> tuple[adapter.Adapter, list[dict[str, float]]]:
    """Train as `trainer` says. Of `lm_head`, only the labels' rows are kept: no other is read."""
    name, classes = how.pop("name"), len(lesson.key.classes)
    learned = adapter.Adapter(model, classes, rank=member.lora_rank, alpha=member.lora_alpha)
    with files.writing(how["checkpoint"]):
        made, ids = trainer(model, bases.tokenizer(base), lesson, prompts, member, **how)
        made.add_callback(_watcher(name))
        newest = _keep_newest(how["checkpoint"])
        made.train(resume_from_checkpoint=newest and str(newest))
    changes = {
        label.replace(".default", ""): weight.data
        for label, weight in made.model.named_parameters()
        if ".lora_" in label
    }
    learned.take(changes, label_rows(made.model, ids))
    logged = [each for each in made.state.log_history if "loss" in each]
    return learned.eval(), [{"epoch": each["epoch"], "loss": each["loss"]} for each in logged]
