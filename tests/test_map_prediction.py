import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from map_support import LABEL, log_probs, read

import kagglekit as kk
from kagglekit import tensors
from kagglekit.inference.budget import Budget
from kagglekit.recipes import map_llm
from kagglekit.recipes.map_llm import bases, blend, cascade, key, packed, saved, tokens
from kagglekit.recipes.map_llm.config import Prediction


@pytest.fixture
def own(llm_run, tmp_path):
    return Path(shutil.copytree(llm_run.path, tmp_path / "run"))


def test_the_submission_follows_the_sample(command, llm_run, questions, tmp_path):
    folder = shutil.copytree(questions, tmp_path / "data")
    read(folder / "sample_submission.csv")[::-1].to_csv(
        folder / "sample_submission.csv", index=False
    )
    out = tmp_path / "out.csv"
    assert command("predict", llm_run.path, "--data", folder, "--out", out)[0] == 0
    kk.kaggle.check(out, folder)
    assert all(len(set(labels.split())) == 3 for labels in read(out)[LABEL])
    assert kk.score("map-llm", out, questions / "solution.csv")["map_at_3"] > 0.9
    code, _, error = command(
        "predict", llm_run.path, "--data", folder, "--out", folder / "test.csv"
    )
    assert code == 2 and "test.csv is a file of" in error


def test_logits_are_averaged_over_folds_and_members(questions, tiny, tmp_path):
    members = [{"name": name, "backbone": tiny["backbone"]} for name in ("a", "b")]
    settings = tiny | {"max_rows": 16, "epochs": 1, "quantize": "none", "preset": "published"}
    runs = [
        kk.train(
            "map-llm", questions, out=tmp_path / f"{m['name']}{k}", members=[m], fold=k, **settings
        )
        for m in members
        for k in (0, 1)
    ]
    mean = np.mean([log_probs(run, questions) for run in runs], 0)
    together = np.log(map_llm.score_test(runs, questions).probs)
    np.testing.assert_allclose(together, key.log_softmax(mean), atol=1e-4)


def test_later_models_score_only_rows_in_doubt_on_one_base(llm_run, questions, monkeypatch):
    loads, load = [], packed.load
    monkeypatch.setattr(packed, "load", lambda *a, **k: loads.append(1) or load(*a, **k))
    with monkeypatch.context() as patch:
        patch.setattr(cascade, "plan", lambda *_: cascade.Plan([0.2, 0.8], [0, 0.02]))
        cascaded = map_llm.score_test(llm_run, questions / "train.csv")
    names, counts = zip(*cascaded.calls, strict=True)
    assert names == ("tfidf/fold-0", "tfidf/fold-1", "tiny/fold-0", "tiny/fold-1") and loads == [1]
    assert counts[0] == counts[1] == 600 > counts[2] > counts[3]
    full = map_llm.score_test(llm_run, questions / "train.csv", cascade_loss=0, fit_weights=False)
    assert [count for _, count in full.calls] == [600] * 4
    assert np.isclose(cascaded.probs, full.probs, atol=1e-4).all(1).sum() >= counts[3]
    assert (cascaded.probs.idxmax(axis=1) == full.probs.idxmax(axis=1)).mean() > 0.98


def simulated(seed, rows=20_000):
    """Three ever sharper views of one label, and the label."""
    rng = np.random.default_rng(seed)
    targets = rng.integers(5, size=rows)
    views = [s * (s * np.eye(5)[targets] + rng.normal(size=(rows, 5))) for s in (3, 2, 2)]
    return [key.log_softmax(view).astype(np.float32) for view in views], targets


def test_thresholds_keep_the_loss_near_what_was_allowed_on_new_rows():
    plan = cascade.plan(*simulated(0), [False, True, True], Prediction(cascade_loss=0.001))
    assert plan.weights == pytest.approx([1, 1, 1], abs=0.15)
    members, targets = simulated(1)
    result, shares = plan.replay(members)
    full = blend.points(blend.blend(members, plan.weights), targets).mean()
    assert 0.0002 < full - blend.points(result, targets).mean() < 0.0016
    assert 0.5 > shares[1] > shares[2] > 0


def test_a_budget_goes_to_the_most_doubtful_rows(llm_run, questions, monkeypatch, caplog):
    clock, real, table = [0.0], packed.logits, questions / "train.csv"
    monkeypatch.setattr(time, "monotonic", lambda: clock.append(clock[-1] + 1e-6) or clock[-1])
    monkeypatch.setattr(
        packed, "logits", lambda m, h, p: clock.append(clock[-1] + len(p)) or real(m, h, p)
    )
    first = map_llm.score_test(llm_run, table, budget=Budget(1, spent=60))
    assert [count for _, count in first.calls] == [600, 600]
    start = clock[-1]
    short = map_llm.score_test(llm_run, table, budget=5, cascade_loss=0)
    assert 270 < clock[-1] - start < 300 and "cut the cascade short" in caplog.text
    (_, asked), (_, again) = short.calls[2:]
    changed = (short.probs != first.probs).any(axis=1).to_numpy()
    doubts = blend.doubt(np.log(first.probs.to_numpy()))
    assert changed.sum() == asked > again > 0
    assert doubts[changed].min() >= doubts[~changed].max() - 1e-6
    ample = map_llm.score_test(llm_run, table, budget=22, cascade_loss=0)
    np.testing.assert_allclose(np.log(ample.probs), log_probs(llm_run, table), atol=1e-4)


def test_the_rerun_has_a_valid_file_until_a_model_proves_broken(own, questions, monkeypatch):
    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1")
    out, load, scores = own.parent / "submission.csv", packed.load, []

    def watched(*arguments, **options):
        scores.append(kk.score("map-llm", out, questions / "solution.csv")["map_at_3"])
        return load(*arguments, **options)

    monkeypatch.setattr(packed, "load", watched)
    shutil.copy(own / "models/tiny/fold-0/head.safetensors", own / "models/tiny/fold-1")
    with pytest.raises(kk.InputError, match="fold-1 does not reproduce its stored example"):
        kk.predict(own, questions, out=out)
    assert scores[0] > 0.9 and not out.exists()


def test_fp16_agrees_and_its_overflow_is_an_error(llm_run, own, questions, monkeypatch):
    monkeypatch.setattr(
        "kagglekit.training.device.mixed", lambda asked: asked.replace("auto", "no")
    )
    half = log_probs(llm_run, questions, precision="fp16")
    np.testing.assert_allclose(half, log_probs(llm_run, questions), atol=0.1)
    path = own / "models/tiny/fold-0/adapter_model.safetensors"
    tensors.save(path, {name: 1000 * value for name, value in tensors.load(path).items()})
    with pytest.raises(kk.InputError, match="overflows in fp16"):
        kk.predict(own, questions, precision="fp16")


def test_a_base_that_has_moved_can_be_named(own, llm_run, questions, tiny, tmp_path):
    record = (own / "run.json").read_text()
    (own / "run.json").write_text(record.replace(tiny["backbone"], "/gone/base"))
    with pytest.raises(kk.InputError, match="--set base=DIR"):
        kk.predict(own, questions)
    for base in (tiny["backbone"], f"tiny={tiny['backbone']}"):
        assert kk.predict(own, questions, base=base).equals(kk.predict(llm_run, questions))
    other = bases.load(Path(tiny["backbone"]), "fp32")
    other.model.embed_tokens.weight.data.normal_()
    other.save_pretrained(shutil.copytree(tiny["backbone"], tmp_path / "other"))
    with pytest.raises(kk.InputError, match="does not reproduce"):
        kk.predict(own, questions, base=tmp_path / "other")


@pytest.mark.parametrize("name", ["llm_run", "sft_run"])
def test_a_merged_model_stands_alone_and_gives_the_same_logits(request, name, questions, tmp_path):
    run = kk.runs.load(shutil.copytree(request.getfixturevalue(name).path, tmp_path / "run"))
    with pytest.raises(kk.InputError, match="--to merged"):
        kk.predict(run, questions, weights="merged")
    folder, model = kk.export(run, "merged")[0], saved.models(run)[0]
    merged = log_probs(run, questions, weights="merged")
    np.testing.assert_allclose(merged, log_probs(run, questions), atol=1e-3)
    plain, example = (
        transformers.AutoModelForCausalLM.from_pretrained(folder),
        model.record["example"],
    )
    names = [f"<|kagglekit_label_{n}|>" for n in range(len(run.classes))]
    ids = transformers.AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids(names)
    prompt = tokens.Encoder(folder, model.config, model.explanation)(example["rows"])[0]
    found = plain(torch.tensor([prompt])).logits[0, -1, ids].detach()
    np.testing.assert_allclose(found, example["logits"][0], atol=1e-4)
    assert "quantization_config" not in json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--backend", "openvino"], "Unknown backend"),
        (["--backend", "vllm"], "KAGGLEKIT_VLLM_PYTHON"),
        (["--set", "gpus=64"], "this process has"),
        (["--set", "epochs=1"], "Unknown setting"),
    ],
)
def test_a_mistake_is_named(command, llm_run, questions, tmp_path, monkeypatch, options, message):
    monkeypatch.delenv("KAGGLEKIT_VLLM_PYTHON", raising=False)
    out = tmp_path / "out.csv"
    code, _, error = command("predict", llm_run.path, "--data", questions, "--out", out, *options)
    assert code == 2 and message in error and not out.exists()


def test_an_export_that_fails_leaves_nothing(own, monkeypatch):
    monkeypatch.delenv("KAGGLEKIT_AWQ_PYTHON", raising=False)
    with pytest.raises(kk.InputError, match=r"kagglekit\[awq\]"):
        kk.export(own, "awq")
    assert not list(own.glob("bases/*"))


def test_runs_on_other_labels_are_not_blended(llm_run, questions, tmp_path):
    settings = {"backbone": "tfidf", "template": "{StudentExplanation}", "label_column": "Category"}
    other = kk.train("map-llm", questions, out=tmp_path, **settings)
    with pytest.raises(kk.InputError, match="cannot be blended"):
        kk.predict([llm_run, other], questions)


def respell_answers(table):
    return table.assign(MC_Answer=table["MC_Answer"].map(" ".join))


def test_answer_whitespace_changes_no_prediction(llm_run, questions, tmp_path):
    table = read(questions / "test.csv")
    assert (respell_answers(table)["MC_Answer"] != table["MC_Answer"]).mean() > 0.5
    respell_answers(table).to_csv(tmp_path / "test.csv", index=False)
    np.testing.assert_array_equal(log_probs(llm_run, tmp_path), log_probs(llm_run, questions))


def test_answer_whitespace_changes_no_training(questions, tmp_path):
    table = read(questions / "train.csv")
    table[::10] = respell_answers(table[::10])
    table.to_csv(tmp_path / "train.csv", index=False)
    clean, mixed = (
        map_llm.prepare(map_llm.load(p), map_llm.preset()) for p in (questions, tmp_path)
    )
    assert mixed.identity() == clean.identity()


def test_unseen_answer_is_unknown(llm_run, questions, tmp_path, caplog):
    table = read(questions / "test.csv").assign(MC_Answer="never seen")
    table.to_csv(tmp_path / "test.csv", index=False)
    known = saved.models(llm_run)[0].key
    assert known.verdict(table["QuestionId"].iloc[0], "never seen") == "Unknown"
    probs = map_llm.score_test(llm_run, tmp_path).probs
    assert 0.1 < probs.filter(regex="^True_").sum(axis=1).mean() < 0.9
    assert "60 of 60 rows have an answer never seen" in caplog.text


def test_exhausted_budget_raises_except_in_rerun(sft_run, questions, tmp_path, monkeypatch, caplog):
    out = tmp_path / "out.csv"
    with pytest.raises(kk.InputError, match=r"44 of 60 rows unscored.*about 1\.\d minutes"):
        kk.predict(sft_run, questions, out=out, budget=Budget(1, spent=60))
    assert not out.exists()
    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1")
    assert len(kk.predict(sft_run, questions, out=out, budget=Budget(1, spent=60))) == 60
    assert "Time ran out before 60 rows" in caplog.text


def test_cascade_metrics_match_prediction_on_300_rows(own, questions, tmp_path):
    record = json.loads((own / "run.json").read_text())
    for member in record["settings"]["members"]:
        member["train_folds"] = [0]
    (own / "run.json").write_text(json.dumps(record))
    held_out = read(questions / "train.csv")[(read(own / "folds.csv")["fold"] == "0").to_numpy()]
    held_out.to_csv(tmp_path / "held-out.csv", index=False)
    metrics = map_llm.scores(own)
    scored_count = dict(map_llm.score_test(own, tmp_path / "held-out.csv").calls)["tiny/fold-0"]
    assert 200 <= metrics["rows"] < 400 and scored_count < metrics["rows"]
    expected_count = metrics["cascade"]["share_of_rows"]["tiny"] * metrics["rows"]
    assert scored_count == pytest.approx(expected_count, abs=1)


def test_half_of_enough_rows_gets_a_fitted_plan():
    arguments = (*simulated(0, rows=300), [False, True, True], Prediction())
    unfitted = cascade.plan(*simulated(0, rows=150), *arguments[2:])
    assert cascade.plan(*arguments, np.arange(150)).weights != unfitted.weights
