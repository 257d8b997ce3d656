"""Mel, the CQT, birdclef's training step and packed prompts on a CUDA device.

Weights are random, and nothing is downloaded.
"""

import sys

import numpy as np
import torch
import torchaudio
import transformers
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.speed import map_llm, timing
from benchmarks.speed.features import cqt, mel, rng
from benchmarks.speed.timing import THIN, Row, compare
from kagglekit.recipes import birdclef
from kagglekit.recipes.birdclef.model import Detector
from kagglekit.recipes.birdclef.objective import Objective
from kagglekit.recipes.map_llm import bases, demo
from kagglekit.training import loop

CLASSES, WARM_UP, STEPS = 206, 5, 15


def features():
    compare(mel(1, 5, 2048, 512, 128, "cuda"))
    compare(mel(64, 20, 4096, 1252, 224, "cuda"))
    compare(mel(96, 10, 1536, 535, 256, "cuda"), mel(960, 10, 1536, 535, 256, "cuda"))
    compare(cqt(1, 1, device="cuda"))
    compare(cqt(128, 1, device="cuda"), cqt(1280, 1, device="cuda"))
    compare(cqt(1, 600, device="cuda"))


def script(network, member, waves, targets):
    """The usual loop: torchaudio on the GPU, bf16, tuned convolutions, and no augmentation."""
    options = member.model_dump(include={"n_fft", "hop_length", "n_mels", "f_min", "f_max"})
    mel = torchaudio.transforms.MelSpectrogram(32000, **options).cuda()
    to_db, deltas = torchaudio.transforms.AmplitudeToDB(), torchaudio.functional.compute_deltas
    optimizer = torch.optim.AdamW(network.cuda().train().parameters(), 1e-4, fused=True)
    waves, targets = torch.from_numpy(waves).float().pin_memory(), torch.from_numpy(targets).cuda()
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for _ in range(WARM_UP + STEPS):
            level = (to_db(mel(waves.cuda(non_blocking=True))) + 40) / 20
            images = torch.stack([level, slope := deltas(level), deltas(slope)], 1)
            with torch.autocast("cuda", torch.bfloat16):
                heads = network.clip_logits(images)
            loss = sum(torch.nn.functional.cross_entropy(head, targets) for head in heads)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()


def step(scratch):
    for preset, number in (("published", 0), ("published", -1), ("best", 0), ("best", -1)):
        config = birdclef.preset(preset, epochs=1)
        member, size = config.members[number], config.batch_size + config.pseudo_batch_size
        waves = rng.normal(0, 0.1, (size, member.clip_samples)).astype(np.float16)
        targets = np.eye(CLASSES, dtype=np.float32)[:size]
        batch = {"waves": waves, "targets": targets, "noise": waves[::-1].copy()}
        batch["noise_targets"] = targets
        network, marks = Detector(config, member, CLASSES, pretrained=False), []
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        with register_optimizer_step_post_hook(lambda *_, marks=marks: marks.append(timing.now())):
            loop.fit(
                Objective(network, config, member),
                lambda _, batch=batch: batch,
                config,
                steps_per_epoch=WARM_UP + STEPS,
                seed=0,
                checkpoint=scratch / "checkpoint",
                name=preset,
                spacing=np.inf,
            )
            peak = torch.cuda.max_memory_reserved() / 1e9
            script(network, member, waves, targets)
        ours, theirs = np.median(np.diff(np.reshape(marks, (2, -1)))[:, WARM_UP:], 1)
        name = (
            f"`{preset}`'s step, {member.backbone.partition('.')[0]}, {size} clips, {peak:.0f} GB"
        )
        timing.add(Row(name, "library", ours, "timm, torchaudio", theirs, THIN))


def llm(scratch, source):
    """A model of Qwen2.5-1.5B's layers, with a tokenizer learnt from the rows."""
    data, described = map_llm.rows_of(scratch, source), scratch / "qwen"
    texts = [[demo.PROMPT, *data.train.read_text().splitlines()]]
    tokenizer = transformers.Qwen2Tokenizer()
    tokenizer.train_new_from_iterator(texts, 16000, show_progress=False).save_pretrained(described)
    transformers.Qwen2Config(
        architectures=["Qwen2ForCausalLM"],
        hidden_size=1536,
        intermediate_size=8960,
        num_hidden_layers=28,
        num_attention_heads=12,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    ).save_pretrained(described)
    base = str(bases.weights(str(described), None, pretrained=False))
    map_llm.train(data, base, 256, [("bf16", True), ("bf16", False)])
    served = map_llm.Served(scratch, data, base)
    served.scoring(32)
    served.scoring(4000)


def main(work, source):
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA device.")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    if timing.wanted("mel", "CQT"):
        features()
    if timing.wanted("'s step"):
        step(work)
    if timing.wanted("LoRA steps", "packed prompts"):
        llm(work, source)
