"""map-llm, with SmolLM2-135M. Both sides have the same prompts and the same precision."""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from torch.optim.optimizer import register_optimizer_step_post_hook

import kagglekit as kk
from benchmarks.peers.llm_predict import sorted_batches
from benchmarks.speed import commands, timing
from benchmarks.speed.timing import Job, Row, Script, now
from kagglekit import files
from kagglekit.recipes import map_llm
from kagglekit.recipes.map_llm import (
    bases,
    demo,
    engines,
    fit_head,
    fit_sft,
    hardware,
    packed,
    saved,
    tokens,
)
from kagglekit.recipes.map_llm.config import Serving
from kagglekit.recipes.map_llm.lesson import Lesson
from kagglekit.training import device

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ON_DEVICE = {"device_map": {"": device.current()}}


def by_hand(model, lesson, prompts, member, *, seed, **_):
    """What a competitor would write: PEFT, random and padded batches, a head at the last token."""
    peft = bases.library("peft")
    lora = peft.LoraConfig(r=member.lora_rank, target_modules="all-linear")
    decoder = peft.get_peft_model(model.base_model, lora, autocast_adapter_dtype=False).train()
    head = torch.nn.Linear(model.config.hidden_size, len(lesson.key.classes), device=model.device)
    weights = [w for w in (*decoder.parameters(), *head.parameters()) if w.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-4, fused=True)
    order = np.random.default_rng(seed).permutation(len(prompts))
    for rows in np.array_split(order, len(order) // lesson.config.batch_size):
        ids = pad_sequence([torch.tensor(prompts[row]) for row in rows], batch_first=True)
        ends = [len(prompts[row]) - 1 for row in rows]
        states = decoder(input_ids=ids.to(model.device), use_cache=False)[0][range(len(rows)), ends]
        optimizer.zero_grad()
        targets = torch.tensor(lesson.targets[rows], device=model.device)
        cross_entropy(head(states.float()), targets).backward()
        optimizer.step()


def train(data, backbone, rows, kinds):
    """`kinds` are precisions, each with whether the base is in NF4."""
    base, lessons = bases.fetch(backbone), {}
    for preset in ("best", "published"):
        config = map_llm.preset(preset, backbone=backbone, checkpointing=False)
        lessons[preset] = Lesson.of(map_llm.prepare(data, config), 0)
    prompts = tokens.Encoder(base, config, "StudentExplanation")(lessons["best"].values)
    ways = {
        "kagglekit": (fit_head.fit, packed.load, lessons["best"]),
        "SFTTrainer": (partial(fit_sft.fit, base), bases.load, lessons["published"]),
        "PEFT by hand": (by_hand, bases.load, lessons["best"]),
    }

    def seconds(fit, load, lesson, precision, nf4):
        """For `rows` rows of an epoch over the whole fold, after one step to warm up."""
        config, marks = lesson.config, []

        def mark(*_):
            marks.append(now())
            if len(marks) > rows // (config.batch_size * config.accumulation):
                raise InterruptedError

        with (
            tempfile.TemporaryDirectory() as scratch,
            register_optimizer_step_post_hook(mark),
            contextlib.suppress(InterruptedError),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            how = {"precision": precision, "seed": 0, "checkpoint": Path(scratch, "c"), "name": ""}
            model = load(base, precision, nf4=nf4, **ON_DEVICE)
            fit(model, lesson, prompts, config.members[0], **how)
        return marks[-1] - marks[0]

    for precision, nf4 in kinds:
        if timing.wanted(name := f"LoRA steps, {rows} rows, {'NF4, ' * nf4}{precision}"):
            times = {key: seconds(*way, precision, nf4) for key, way in ways.items()}
            ours = np.mean([times.pop("kagglekit"), seconds(*ways["kagglekit"], precision, nf4)])
            for peer, theirs in times.items():
                timing.add(Row(name, "library", ours, peer, theirs))


class Served:
    """A briefly trained adapter, and the peer: its merged twin, at its fastest batch size."""

    def __init__(self, work, data, backbone):
        brief = {"backbone": backbone, "max_rows": 32, "fold": "all"}
        self.work, self.run = work, kk.train("map-llm", data.train, out=work / "llm", **brief)
        (self.merged,), (self.model,) = kk.export(self.run, "merged"), saved.models(self.run)
        self.table = pd.read_csv(data.train, keep_default_na=False)
        self.rows = map_llm.prepare(data, self.model.config).rows
        plain = bases.load(self.merged, hardware.precision("auto"), **ON_DEVICE)
        torch.save(head := engines.adapter.read_head(self.model.folder), work / "head.pt")
        self.peer = partial(sorted_batches, plain, bases.tokenizer(self.merged), head)
        sizes = (4, 8, 16) if plain.device.type == "cpu" else (32, 64, 128, 256)
        alike = sorted(self.draw(2000)[1], key=len)[1000:][: sizes[-1]]
        times = timing.fastest({size: partial(self.peer, alike, size) for size in sizes})
        self.size = min(times, key=times.get)

    def draw(self, count):
        places, config = (
            np.random.default_rng(0).permutation(len(self.rows))[:count],
            self.model.config,
        )
        return places, [*map(config.prompt.fill, self.model.key.values(self.rows[places], config))]

    def scoring(self, count):
        """With both models loaded."""
        (places, texts), base = self.draw(count), bases.fetch(self.model.member.backbone)
        engine = engines.Transformers(base, [self.model], Serving())
        with contextlib.closing(engine), engine.serving(self.model) as logits:
            error = engines.proof.error(logits(self.rows[places[:8]]), self.peer(texts[:8], 8))
            assert error < (1e-3 if engine.precision == "fp32" else 0.2)
            peers = {f"sorted batches of {self.size}": partial(self.peer, texts, self.size)}
            name = f"packed prompts, {count} rows, {engine.precision}"
            timing.compare(Job(name, partial(logits, self.rows[places]), peers))

    def prediction(self, count):
        places, texts = self.draw(count)
        self.table.iloc[places].to_csv(table := self.work / f"rows-{count}.csv", index=False)
        files.write_json(prompts := table.with_suffix(".json"), texts)
        given = self.merged, self.work / "head.pt", prompts, self.size, self.work / "theirs.csv"
        peers = {f"sorted batches of {self.size}": Script("llm_predict", *given)}
        name = f"predict map-llm, {count} rows"
        yield commands.prediction(name, self.run, table, self.work / "ours.csv", peers)


def tfidf(work, data, step):
    """One fold, from the CSV file to its score. The two scores are within 0.01."""
    table = pd.read_csv(data.train, keep_default_na=False)[::step]
    table.to_csv(path := work / f"every-{step}.csv", index=False)
    script = Script("tfidf", path, folds := work / f"folds-{step}.csv")
    name, settings = f"train map-llm's TF-IDF, {len(table)} rows", {"backbone": "tfidf"}
    job = commands.training(name, "map-llm", path, work / "run", settings, {"scikit-learn": script})
    run = job.ours()
    folds.write_bytes((run.path / "folds.csv").read_bytes())
    assert run.metrics["map_at_3"] > script() - 0.01
    return job


def rows_of(work, source):
    if not source:
        demo.generate(source := work / "questions", train=30000)
    return map_llm.load(source)


def main(work, source):
    data = rows_of(work, source)
    if timing.wanted("train map-llm"):
        timing.compare(tfidf(work, data, 10), large := tfidf(work, data, 1))
        timing.compare(large)
    train(data, SMOL, 48, [(hardware.precision("auto", training=True), False)])
    if timing.wanted("predict map-llm", "packed prompts"):
        served = Served(work, data, SMOL)
        served.scoring(200)
        timing.sizes(served.prediction, 10, 200, grow=False)
