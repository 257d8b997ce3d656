import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from map_support import log_probs, read
from support import as_flags, contents

import kagglekit as kk
from kagglekit.recipes import map_llm
from kagglekit.recipes.map_llm import bases, demo, fit_head, fit_sft, saved, teach, tokens
from kagglekit.recipes.map_llm.lesson import Lesson
from kagglekit.training import loop


def test_both_members_learn_and_the_metrics_are_out_of_fold(llm_run, questions):
    metrics = llm_run.metrics
    assert metrics["rows"] == 600 and metrics["members"]["tfidf"] > 0.95
    assert metrics["members"]["tiny"] > 0.85  # The labels' frequencies alone give under 0.8.
    score = kk.score("map-llm", llm_run.path / "oof.csv", questions / "train.csv")
    assert score["map_at_3"] == pytest.approx(metrics["map_at_3"])
    oof = map_llm.combine_folds(llm_run)
    assert oof.shape == (600, len(llm_run.classes)) and np.allclose(oof.sum(axis=1), 1)
    suffixes = {path.suffix for path in llm_run.path.rglob("*.*") if path.name != ".lock"}
    assert suffixes <= {".json", ".csv", ".safetensors", ".html"}


def test_the_report_needs_only_the_run(llm_run):
    titles = list(kk.report.show(llm_run).figures)
    assert titles == [
        "Training",
        "MAP@3 by label",
        "MAP@3 by group",
        "Commonest mistakes",
        "Cascade",
    ]


def test_folds_trained_apart_are_the_run_trained_whole(llm_run, questions, tmp_path):
    settings = llm_run.settings
    apart = [
        kk.train("map-llm", questions, out=tmp_path / str(k), fold=k, **settings) for k in (0, 1)
    ]
    np.testing.assert_array_equal(log_probs(apart, questions), log_probs(llm_run, questions))
    assert map_llm.scores(*apart) == llm_run.metrics


@pytest.mark.parametrize("method", ["head", "sft"])
def test_a_resumed_run_repeats_the_unbroken_one(questions, tiny, tmp_path, monkeypatch, method):
    settings = tiny | {"method": method, "epochs": 2, "max_rows": 96, "lora_dropout": 0.1}
    whole = kk.train("map-llm", questions, out=tmp_path / "whole", **settings)
    owner, name = (fit_head.Objective, "forward")
    if method == "sft":
        owner, name = transformers.Trainer, "training_step"
    step, calls = getattr(owner, name), []

    def counted(*arguments, **options):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return step(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        kk.train("map-llm", questions, out=tmp_path / "broken", **settings)
    if method == "sft":  # As a kill in the middle of saving leaves it.
        (tmp_path / "broken/models/model/fold-0/checkpoints/checkpoint-5").mkdir()
    else:
        assert next(tmp_path.glob("broken/**/checkpoint.*")).stat().st_size < 1e6
    resumed = kk.train("map-llm", questions, out=tmp_path / "broken", **settings)
    assert len(calls) == 12 + 1 and not list(resumed.path.rglob("checkpoint*"))
    assert contents(resumed.path, "*.safetensors") == contents(whole.path, "*.safetensors")


@pytest.mark.parametrize("tied", [False, True])
def test_what_sft_stores_gives_the_trainers_own_label_logits(
    questions, tmp_path, monkeypatch, tied
):
    demo.describe_tiny_model(tmp_path / "base", ["a few words"], tied=tied)
    if tied:  # It has no spare rows either, like SmolLM2.
        size = len(bases.tokenizer(tmp_path / "base"))
        transformers.AutoConfig.from_pretrained(tmp_path / "base", vocab_size=size).save_pretrained(
            tmp_path / "base"
        )
    made, real = [], fit_sft.trainer
    monkeypatch.setattr(fit_sft, "trainer", lambda *a, **k: made.append(real(*a, **k)) or made[0])
    settings = {"backbone": tmp_path / "base", "pretrained": False, "precision": "fp32", "fold": 0}
    settings |= {"quantize": "none", "max_rows": 32, "learning_rate": 0.01}
    run = kk.train("map-llm", questions, out=tmp_path / "run", preset="published", **settings)
    ((trainer, ids),), (model,) = made, saved.models(run)
    trained = {name for name, weight in trainer.model.named_parameters() if weight.requires_grad}
    assert any("lm_head.modules_to_save" in name for name in trained) != tied
    assert any("trainable_tokens" in name for name in trained)
    assert trainer.model.config.vocab_size == 640 or tied
    example = model.record["example"]
    prompts = tokens.Encoder(tmp_path / "base", model.config, model.explanation)(example["rows"])
    with torch.no_grad():
        theirs = [trainer.model.eval()(torch.tensor([p])).logits[0, -1, ids] for p in prompts]
    assert torch.stack(theirs).std(1).min() > 0.05
    np.testing.assert_allclose(example["logits"], torch.stack(theirs), atol=1e-4)


def test_qlora_learns(sft_run):
    (model,) = saved.models(sft_run)
    assert model.config.quantize == "nf4"
    assert model.record["history"][-1]["loss"] < model.record["history"][0]["loss"]
    assert sft_run.metrics["map_at_3"] > 0.3


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_head_trains_on_a_4_bit_base(questions, tiny, tmp_path, precision):
    settings = tiny | {
        "quantize": "nf4",
        "checkpointing": True,
        "epochs": 8,
        "precision": precision,
    }
    run = kk.train("map-llm", questions, out=tmp_path, **settings)
    kk.predict(run, questions, out=tmp_path / "out.csv")
    assert kk.score("map-llm", tmp_path / "out.csv", questions / "solution.csv")["map_at_3"] > 0.8
    oof, again = map_llm.combine_folds(run), map_llm.score_test(run, questions / "train.csv").probs
    assert (oof - again.loc[oof.index]).abs().max(axis=None) < (
        1e-3 if precision == "fp32" else 0.2
    )
    losses = [each["loss"] for each in saved.models(run)[0].record["history"]]
    assert np.mean(losses[-10:]) < np.mean(losses[:10]) / 2


def test_a_32b_model_is_refused_without_its_weights(command, questions, tiny, tmp_path):
    sizes = {"hidden_size": 5120, "intermediate_size": 27648, "num_hidden_layers": 64}
    transformers.Qwen2Config(
        **sizes, num_attention_heads=40, num_key_value_heads=8
    ).save_pretrained(tmp_path / "32b")
    options = ["--data", questions, "--out", tmp_path / "run", "--preset", "best", "--set"]
    code, _, error = command("train", "map-llm", *options, f"backbone={tmp_path / '32b'}")
    assert code == 2 and "needs a GPU with more than" in error
    code, _, error = command("train", "map-llm", *options, "backbone=./absent")
    assert code == 2 and "holds no model" in error and not (tmp_path / "run").exists()


def test_an_untrained_run_predicts(command, questions, tiny, tmp_path):
    flags = as_flags(tiny | {"epochs": 0, "pretrained": False})
    code, out, _ = command("train", "map-llm", "--data", questions, "--out", tmp_path, *flags)
    assert code == 0 and json.loads(out)["map_at_3"] is None
    assert len(kk.predict(tmp_path, questions)) == 60 and kk.report.write(tmp_path).exists()
    with pytest.raises(kk.InputError, match="nothing to teach"):
        kk.distill(tmp_path, questions, out=tmp_path / "student")


def test_other_data_is_not_resumed_on(questions, tmp_path):
    kk.train("map-llm", questions, out=tmp_path / "run", backbone="tfidf")
    read(questions / "train.csv")[1:].to_csv(tmp_path / "train.csv", index=False)
    with pytest.raises(kk.InputError, match="data changed"):
        kk.train("map-llm", tmp_path, out=tmp_path / "run", backbone="tfidf")


def test_distilling_gives_one_model_on_all_rows(command, llm_run, questions, tmp_path):
    table = read(questions / "train.csv")
    unlabelled = read(questions / "test.csv").assign(Category="", Misconception="")
    text = table.to_csv(index=False) + unlabelled.to_csv(index=False, header=False)
    (tmp_path / "train.csv").write_text(text)
    options = ["--data", tmp_path, "--out", tmp_path / "student", "--set", "soft_weight=1"]
    assert command("distill", llm_run.path, *options)[0] == 0
    (model,) = saved.models(student := kk.runs.load(tmp_path / "student"))
    assert (model.name, model.member.is_llm) == ("student/fold-all", True)
    agreed = log_probs(student, questions).argmax(1) == log_probs(llm_run, questions).argmax(1)
    assert agreed.mean() > 0.75


def test_a_student_is_taught_only_by_models_that_held_its_fold_out(llm_run, questions, tmp_path):
    examples = map_llm.prepare(map_llm.load(questions), saved.config_of(llm_run))
    other = shutil.copytree(llm_run.path, tmp_path / "run")
    for path in other.glob("models/*/fold-1/*.safetensors"):
        path.unlink()
    soft = teach.soft_labels([kk.runs.load(other)], examples, 0)
    assert (soft.argmax(1) == examples.targets[examples.training(0)]).mean() > 0.9
    mixed = Lesson.of(examples, 0, soft).targets
    np.testing.assert_allclose(mixed, (soft + Lesson.of(examples, 0).targets) / 2, atol=1e-6)
    with pytest.raises(kk.InputError, match="would give them away"):
        kk.distill(llm_run, questions, out=tmp_path / "student", fold=0, seed=1)


def test_a_published_run_teaches_a_head_on_its_own_fold(sft_run, questions, tmp_path):
    student = kk.distill(sft_run, questions, out=tmp_path)
    assert (
        student.settings["method"] == "head" and student.metrics["rows"] == sft_run.metrics["rows"]
    )


def test_a_second_stage_is_the_first_distilled(questions, tmp_path):
    staged = kk.train("map-llm", questions, out=tmp_path / "a", backbone="tfidf", stages=["t", "s"])
    teacher = staged.stage_folder("t")
    student = kk.distill(teacher, questions, out=tmp_path / "b")
    np.testing.assert_array_equal(log_probs(staged, questions), log_probs(student, questions))
    assert not np.allclose(log_probs(staged, questions), log_probs(teacher, questions))


@pytest.mark.slow
def test_the_demo(command, tmp_path):
    code, out, _ = command("demo", "map-llm", "--out", tmp_path)
    assert code == 0 and json.loads(out)["map_at_3"] > 0.95
