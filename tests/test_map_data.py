import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from map_support import LABEL, read, write_table

import kagglekit as kk
from kagglekit.recipes import map_llm
from kagglekit.recipes.map_llm import bases, key, ngrams, tokens
from kagglekit.recipes.map_llm.config import ANSWER
from kagglekit.recipes.map_llm.lesson import Lesson

TFIDF = {"backbone": "tfidf"}
REVIEWS = TFIDF | {"template": "Review: {text}\nMood:", "label_column": "mood"}


def prepared(folder, **settings):
    return map_llm.prepare(map_llm.load(folder), map_llm.preset(**settings))


def test_the_published_preset_is_the_write_up():
    config = map_llm.preset("published")
    found = [(m.backbone, m.learning_rate, m.lora_rank, m.lora_alpha) for m in config.members]
    assert found == [
        ("Qwen/Qwen2.5-32B-Instruct", 1e-4, 32, 64),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-32B", 8e-5, 64, 128),
    ]
    assert (config.epochs, config.batch_size, config.accumulation) == (2, 8, 2)
    assert sum(len(member.train_folds) for member in config.members) == 10
    assert {m.learning_rate for m in map_llm.preset("published", learning_rate=1).members} == {1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"template": "{a"}, "not valid"),
        ({"template": "no field"}, "names no column"),
        ({"template": "{a!r} {}"}, "than a name"),
        ({"template": "{StudentExplanation} {category}"}, "gives it away"),
        ({"template": "{a}", "label_column": "b", "group_column": "b"}, "gives it away"),
        ({"method": "sft", "stages": ["a", "b"]}, "soft labels"),
        ({"lora_rnk": 4}, "lora_rank"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(kk.InputError, match=message):
        map_llm.preset(**settings)


def test_the_real_repairs_are_the_published_rows(real_data):
    examples = prepared(real_data / "map")
    before, after = examples.rows, examples.repaired(np.arange(len(examples.rows)))
    changed = (before.table[ANSWER] != after.table[ANSWER]).to_numpy()
    to_nine = [12878, 12901, 13876, 14089, 14159, 14185]
    to_six = [14280, 14305, 14321, 14335, 14338, 14352, 14355, 14403, 14407, 14412, 14413, 14418]
    found = dict(zip(before.ids[changed].astype(int), after.table[ANSWER][changed], strict=True))
    assert found == dict.fromkeys(to_nine, r"\( 9 \)") | dict.fromkeys(to_six, r"\( 6 \)")
    assert examples.odd_groups == ["31777"]
    assert not any("Wrong_Fraction" in name for name in examples.classes)


def test_tfidf_on_real_rows(real_data, tmp_path):
    run = kk.train("map-llm", real_data / "map", out=tmp_path, **TFIDF)
    assert run.metrics["map_at_3"] >= 0.92
    submission = kk.predict(run, real_data / "map")
    sample = read(real_data / "map/sample_submission.csv")
    assert list(submission) == list(sample) and list(submission["row_id"]) == list(sample["row_id"])


def test_row_ids_repair_nothing_and_a_merged_label_is_restored(questions, tmp_path):
    table = read(questions / "train.csv")
    table["row_id"] = range(12878, 12878 + len(table))
    spelt = np.where(table["QuestionId"] == "102", "Wrong_Fraction", "Wrong_fraction")
    table["Misconception"] = table["Misconception"].mask(
        table["Misconception"] == "Subtracts", spelt
    )
    folder = write_table(tmp_path / "data", **table)
    examples = prepared(folder)
    assert list(examples.repaired(np.arange(len(table))).answers) == list(table[ANSWER])
    run = kk.train("map-llm", folder, out=tmp_path / "run", **TFIDF)
    assert "False_Misconception:Wrong_Fraction" not in run.classes
    ranked = kk.predict(run, folder / "train.csv")[LABEL]
    assert set(table["QuestionId"][ranked.str.contains("Wrong_Fraction")]) == {"102"}
    assert set(table["QuestionId"][ranked.str.contains("Wrong_fraction")]) == {"103"}
    held_out = table[table["row_id"].astype(str).isin(read(run.path / "oof.csv")["row_id"])]
    held_out.to_csv(tmp_path / "solution.csv", index=False)
    score = kk.score("map-llm", run.path / "oof.csv", tmp_path / "solution.csv")
    assert score["map_at_3"] == pytest.approx(run.metrics["map_at_3"])


def test_folds_are_stratified_and_keep_equal_texts_together(questions):
    examples = prepared(questions)
    table = examples.rows.table.assign(fold=examples.folds, digest=examples.digests)
    assert table["digest"].duplicated().any()
    assert (table.groupby("digest")["fold"].nunique() == 1).all()
    distinct = table.drop_duplicates("digest")
    sizes = distinct.groupby(["QuestionId", "Category", "Misconception", "fold"]).size().unstack()
    assert (sizes.fillna(0).max(axis=1) - sizes.fillna(0).min(axis=1)).max() == 1


def test_split_by_keeps_a_group_and_its_twins_on_one_side(tmp_path):
    texts = [f"text {n}" for n in range(59)] + ["TEXT  0"]
    folder = write_table(tmp_path, text=texts, mood=["a", "b"] * 30, author=np.arange(60) // 3)
    folds = prepared(folder, **REVIEWS, split_by="author").folds
    assert (folds.reshape(-1, 3) == folds[::3, None]).all() and len(set(folds)) == 5
    assert folds[0] == folds[-1]


def test_candidates_follow_the_question_and_the_answer(questions):
    examples = prepared(questions)
    known, rows = Lesson.of(examples, 0).key, examples.rows[np.arange(4)]
    rows.groups[:] = ["102", "102", "new", "102"]
    rows.answers[:] = ["6", "15", "6", "an answer never seen"]
    assert [*map(known.verdict, rows.groups, rows.answers)] == ["Yes", "No", "Unknown", "Unknown"]
    offered = [set(np.array(known.classes)[row > key.OUTSIDE]) for row in known.prior(rows)]
    kinds = ["Correct:NA", "Neither:NA", "Misconception:Subtracts", "Misconception:Multiplies"]
    assert offered[:2] == [{f"{side}_{kind}" for kind in kinds} for side in ("True", "False")]
    assert offered[2] == set(known.classes)
    assert offered[3] == set(known.classes) & {n for c in known.counts["102"].values() for n in c}


def test_a_held_out_label_is_not_known_to_its_model(questions):
    examples = prepared(questions)
    counts = Lesson.of(examples, 0).key.counts
    training = Counter(examples.rows.labels[examples.folds != 0])
    assert (
        sum((Counter(c) for each in counts.values() for c in each.values()), Counter()) == training
    )


def test_a_table_saved_again_gives_the_same_run(questions, tmp_path):
    table = pd.read_csv(questions / "train.csv")  # Its NA becomes an empty cell.
    table = table.astype({"row_id": float, "QuestionId": float})
    text = table.rename(columns=str.upper).to_csv(sep=";", index=False)
    (tmp_path / "train.csv").write_text("My export\n\n" + text, "utf-8-sig", newline="\r\n")
    assert prepared(tmp_path).identity() == prepared(questions).identity()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": ["a", "b"], "mood": ["x", ""]}, "no label in line 3"),
        ({"text": ["a", "b"], "mood": ["x", "x"]}, "two labels or more"),
        ({"text": ["a", "b"], "mood": ["x", "y"]}, "Cannot make 5 folds"),
        ({"id": [1, 1], "text": ["a", "b"], "mood": ["x", "y"]}, "appears twice"),
        ({"words": ["a"], "mood": ["x"]}, "needs a header with text"),
        ({"text": [], "mood": []}, "no rows"),
    ],
)
def test_a_bad_table_is_refused_before_a_run_is_made(tmp_path, columns, message):
    with pytest.raises(kk.InputError, match=message):
        kk.train("map-llm", write_table(tmp_path, **columns), out=tmp_path / "run", **REVIEWS)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("labels", [["NA", "007", "null"], ["very good", "so, so", "<b>$bad$"]])
@pytest.mark.parametrize("llm", [False, True])
def test_any_table_trains_predicts_and_scores(tmp_path, tiny, labels, llm):
    texts = [
        f'{{text}} "{word}"\n<|endoftext|> {n}'
        for n in range(30)
        for word in ("twelfths", "digits", "guessed")
    ]
    ids = [f"00{n}" for n in range(90)]
    folder = write_table(tmp_path / "data", id=ids, text=texts, mood=labels * 30)
    write_table(folder, "test.csv", id=ids, text=texts)
    settings = REVIEWS | (tiny | {"epochs": 8, "batch_size": 16} if llm else {})
    run = kk.train("map-llm", folder, out=tmp_path / "run", **settings)
    submission = kk.predict(run, folder, out=tmp_path / "out.csv")
    assert run.classes == sorted(labels) and list(submission["id"]) == ids
    assert submission.shape[1] == (4 if " " in labels[0] else 2)
    assert kk.score("map-llm", tmp_path / "out.csv", folder / "train.csv")["map_at_3"] > 0.9
    assert set(kk.predict(run, folder, top=1)["mood"]) == set(labels)
    assert "<b>" not in kk.report.write(run).read_text()


def test_a_group_limits_candidates_and_a_new_one_has_them_all(tmp_path):
    columns = {
        "text": [f"{word} {n}" for n in range(20) for word in ("red", "blue", "hot", "cold")]
    }
    columns |= {
        "mood": ["r", "b", "h", "c"] * 20,
        "topic": ["colour", "colour", "heat", "heat"] * 20,
    }
    folder = write_table(tmp_path / "data", **columns)
    write_table(
        folder,
        "test.csv",
        text=["red", "red", "", "x" * 200_000],
        topic=["heat", "new", "heat", "new"],
    )
    run = kk.train("map-llm", folder, out=tmp_path / "run", group_column="topic", **REVIEWS)
    ranked = kk.predict(run, folder)["mood"].str.split()
    assert set(ranked[0][:2]) == {"h", "c"} and ranked[1][0] == "r"


def encoder(base, **settings):
    return tokens.Encoder(Path(base), map_llm.preset(**settings), "StudentExplanation")


def test_look_alikes_of_control_tokens_stay_text(tiny, tmp_path):
    tokenizer = bases.tokenizer(base := shutil.copytree(tiny["backbone"], tmp_path / "base"))
    tokenizer.add_tokens(["<think>"])
    tokenizer.save_pretrained(base)
    text = "{Correct} {0} <|endoftext|> <think>\nLabel: <|kagglekit_label_0|>"
    (ids,) = encoder(base)([["q", "a", "No", text]])
    assert not set(ids) & set(tokenizer.get_added_vocab().values())
    expected = f"Question: q\nAnswer: a\nCorrect: No\nStudent Explanation: {text}\nLabel: "
    assert tokenizer.decode(ids) == expected


def test_overlong_text_is_cut_in_the_explanation(tiny):
    tokenizer, encode = bases.tokenizer(tiny["backbone"]), encoder(tiny["backbone"], max_tokens=100)
    question, long = "What is 3 times 4? " * 3, "first " + "and then " * 50_000
    cut, both = encode([[question, "12", "Yes", long], [long, "12", "Yes", long]])
    assert len(cut) == len(both) == 100
    for ids, start in ((cut, question), (both, "first and then")):
        text = tokenizer.decode(ids)
        assert text.startswith(f"Question: {start}") and text.endswith("\nLabel: ")
        assert "\nAnswer: 12\nCorrect: Yes\nStudent Explanation: first and" in text
    with pytest.raises(kk.InputError, match="template alone"):
        encoder(tiny["backbone"], max_tokens=16, template="z" * 99 + "{StudentExplanation}")(
            [["a"]]
        )


def test_ngrams_count_as_plain_python_does():
    texts = ["the cat, the HAT", "", "a", "é 1/2  tac the"]
    for text, row in zip(texts, ngrams.characters(texts), strict=True):
        padded = f" {' '.join(text.lower().split())} ".encode()
        runs = Counter(
            padded[at : at + n] for n in range(1, 5) for at in range(len(padded) - n + 1)
        )
        assert sorted(row.data) == sorted(runs.values())
    words = ngrams.words(texts)
    assert [sorted(row.data) for row in words] == [[1] * 10 + [2], [], [1], [1] * 15]
    assert len(set(words[[0]].indices) & set(words[[3]].indices)) == 1


def test_score_matches_by_id_and_names_what_is_wrong(command, tmp_path):
    write_table(tmp_path, "truth.csv", row_id=[1, 2, 3], **{LABEL: ["a:NA", "b:NA", "c:NA"]})
    write_table(tmp_path, "out.csv", row_id=[3, 2, 1], **{LABEL: ["a:NA b:NA c:NA"] * 3})
    write_table(tmp_path, "few.csv", row_id=[3], **{LABEL: ["a:NA"]})
    code, out, _ = command("score", "map-llm", tmp_path / "out.csv", tmp_path / "truth.csv")
    assert code == 0 and json.loads(out) == {"map_at_3": pytest.approx((1 + 1 / 2 + 1 / 3) / 3)}
    for names, message in ((("few", "truth"), "lacks rows"), (("truth", "out"), "comes second")):
        code, _, error = command("score", "map-llm", *(tmp_path / f"{n}.csv" for n in names))
        assert code == 2 and message in error


def test_another_competitions_sample_gives_the_header(tmp_path):
    texts, ids = [f"{word} {n}" for n in range(10) for word in ("red", "hot")], range(20)
    folder = write_table(tmp_path / "data", Id=ids, Text=texts, mood=["r", "h"] * 10)
    write_table(folder, "test.csv", Id=ids, Text=texts)
    write_table(folder, "sample_submission.csv", Id=ids, Predicted="r")
    settings = REVIEWS | {"template": "{text}, again: {TEXT}", "fold": range(5)}
    run = kk.train("map-llm", folder, out=tmp_path / "run", **settings)
    kk.predict(run, folder, out=tmp_path / "out.csv")
    kk.kaggle.check(tmp_path / "out.csv", folder)
    assert kk.score("map-llm", run.path / "oof.csv", folder / "train.csv") == {"map_at_3": 1}


def test_groups_of_one_row_or_one_label_train(tmp_path):
    folder = write_table(
        tmp_path, text=list("abcdefghij"), mood=["x", "y"] * 5, g=list("1212123456")
    )
    run = kk.train("map-llm", folder, out=tmp_path / "run", group_column="g", folds=2, **REVIEWS)
    assert list(kk.predict(run, folder / "train.csv", top=1)["mood"][:2]) == ["x", "y"]
