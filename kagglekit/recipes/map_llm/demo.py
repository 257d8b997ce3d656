"""Generated questions in the competition's layout, and a tiny model to train on them."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from kagglekit import demos, files
from kagglekit.files import PathLike
from kagglekit.kaggle.submission import SAMPLE
from kagglekit.recipes import Demo
from kagglekit.recipes.map_llm import bases, submission
from kagglekit.recipes.map_llm.config import ANSWER, CATEGORY, MISCONCEPTION, PROMPT, QUESTION

# For each question: the right answer and then the wrong ones, each with how it is come by.
_QUESTIONS = {
    r"What is \( \frac{1}{4} + \frac{2}{3} \)?": {
        "NA": ("11/12", "found a common denominator of 12", "made both into twelfths"),
        "Adds_across": ("3/7", "added the tops and the bottoms", "did 1 plus 2 and 4 plus 3"),
        "Keeps_numerators": ("3/12", "changed only the bottom to 12", "left the tops alone"),
    },
    "Which is the largest: 0.7, 0.35 or 0.125?": {
        "NA": ("0.7", "compared the tenths first", "saw that 7 tenths is the most"),
        "Longer_is_larger": ("0.125", "chose the one with most digits", "took the longest one"),
        "Ignores_point": ("0.35", "know 35 is more than 7", "read them as whole numbers"),
    },
    r"\( 3n = 18 \). What is \( n \)?": {
        "NA": ("6", "divided 18 by 3", "know three sixes are eighteen"),
        "Subtracts": ("15", "took 3 away from 18", "did 18 minus 3"),
        "Multiplies": ("54", "timesed 18 by 3", "multiplied both numbers"),
    },
    "A coat costs 40 and is cut by a quarter.\nWhat does it cost now?": {
        "NA": ("30", "took a quarter, 10, off 40", "worked out three quarters of 40"),
        "Stops_early": ("10", "only found a quarter of 40", "split 40 into four"),
        "Subtracts": ("36", "took 4 away from 40", "did 40 minus 4"),
    },
}
_VAGUE = ("guessed", "just knew it", "worked it out in my head", "picked what looked right")
_OPENINGS = ("I", "because I", "I think this because I", "well I", "It is this as I", "first I")
_ENDINGS = ("", ".", " and that was it", " so that is my answer", " and checked it")
_TYPO_CHANCE, _STRAY_CHANCE = 0.04, 0.2


def _row(rng: np.random.Generator) -> dict[str, str]:
    number = int(rng.integers(len(_QUESTIONS)))
    question, ways = list(_QUESTIONS.items())[number]
    chosen = str(rng.choice(list(ways)))
    way = str(rng.choice(list(ways))) if rng.random() < _STRAY_CHANCE else chosen
    vague = rng.random() < 0.3
    parts = (_OPENINGS, _VAGUE if vague else ways[way][1:], _ENDINGS)
    text = "{} {}{}".format(*(rng.choice(each) for each in parts))
    kind = "Neither" if vague else "Correct" if way == "NA" else "Misconception"
    return {
        QUESTION: str(100 + number),
        "QuestionText": question,
        ANSWER: ways[chosen][0],
        "StudentExplanation": "".join(c for c in text if rng.random() > _TYPO_CHANCE),
        CATEGORY: f"{chosen == 'NA'}_{kind}",
        MISCONCEPTION: "NA" if vague else way,
    }


def generate(folder: Path, *, train: int = 2000, test: int = 300, seed: int = 0) -> pd.DataFrame:
    """Write train.csv, test.csv and a sample submission. Returns the test's labels."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame([_row(rng) for _ in range(train + test)]).reset_index(names="row_id")
    hidden = table[train:]
    solution = hidden[["row_id"]].assign(
        **{submission.LABEL: hidden[CATEGORY] + ":" + hidden[MISCONCEPTION]}
    )
    for name, part in {
        "train.csv": table[:train],
        "test.csv": hidden.drop(columns=[CATEGORY, MISCONCEPTION]),
        SAMPLE: solution.assign(**{submission.LABEL: "True_Correct:NA False_Neither:NA"}),
    }.items():
        submission.write_predictions(part, folder / name)
    return solution


def describe_tiny_model(folder: Path, texts: Iterable[str], *, tied: bool = False) -> None:
    """Write a two-layer Qwen2's settings and a tokenizer for `texts`, for `pretrained=false`."""
    transformers = bases.library("transformers")
    tokenizer = transformers.Qwen2Tokenizer().train_new_from_iterator(
        [[PROMPT, *texts]], vocab_size=600, show_progress=False
    )
    tokenizer.save_pretrained(folder)
    transformers.Qwen2Config(
        architectures=["Qwen2ForCausalLM"],
        vocab_size=640,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=tied,
    ).save_pretrained(folder)


def make_demo(folder: PathLike) -> Demo:
    def write(place: Path) -> None:
        submission.write_predictions(generate(place), place / "solution.csv")
        describe_tiny_model(place / "tiny-qwen2", files.read_text(place / "train.csv").splitlines())

    note = "Generated answers. A score on them says nothing about real students."
    source = demos.data_folder(folder, write, note)
    tiny, solution = source / "tiny-qwen2", source / "solution.csv"
    members = [{"name": "tiny", "backbone": str(tiny)}, {"name": "tfidf", "backbone": "tfidf"}]
    settings = {"members": members, "pretrained": False, "epochs": 3, "learning_rate": 1e-3}
    return Demo(source, solution, settings)
