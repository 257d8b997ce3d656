"""A scikit-learn regression for each question, on characters, words and the answer."""

import sys

import numpy as np
import pandas as pd
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits


@threadpool_limits.wrap(1)  # On problems this small, BLAS's threads only slow it down.
def main(path, folds):
    """Returns MAP@3 on fold 0."""
    table = pd.read_csv(path, keep_default_na=False).assign(held=pd.read_csv(folds)["fold"] == 0)
    table["label"], places = table["Category"] + ":" + table["Misconception"], []
    usual, text = {"sublinear_tf": True, "min_df": 2, "use_idf": False}, "StudentExplanation"
    for _, rows in table.groupby("QuestionId"):
        known, held = rows[~rows["held"]], rows[rows["held"]]
        parts = [
            (TfidfVectorizer(analyzer="char", ngram_range=(1, 4), **usual), text),
            (TfidfVectorizer(ngram_range=(1, 3), token_pattern=r"\w+|\S", **usual), text),
            (TfidfVectorizer(token_pattern=".+"), "MC_Answer"),
        ]
        fitted = hstack([part.fit_transform(known[name]) for part, name in parts])
        model = LogisticRegression(C=7, max_iter=60).fit(fitted, known["label"])
        probs = model.predict_proba(hstack([part.transform(held[name]) for part, name in parts]))
        places.append(model.classes_[np.argsort(-probs)[:, :3]] == held[["label"]].to_numpy())
    return (np.concatenate(places) @ [1, 1 / 2, 1 / 3]).mean()


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
