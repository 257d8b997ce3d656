"""A file of predictions against its solution. Each branch imports only what it needs."""

import sys
from pathlib import Path


def events(file, solution):
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    import sed_oracle

    lists, pairs = [sed_oracle.MetaDataContainer().load(path) for path in (solution, file)], {}
    for side, listed in enumerate(lists):
        for event in listed:
            pairs.setdefault(event.filename, ([], []))[side].append(event)
    scorer = sed_oracle.SegmentBasedMetrics([*{each.event_label for x in lists for each in x}])
    return sed_oracle.evaluate(scorer, pairs.values())["error_rate"]


def main(recipe, file, solution):
    if recipe == "sound-events":
        return events(file, solution)
    import pandas as pd

    truth = pd.read_csv(solution, index_col=0)
    given = pd.read_csv(file, index_col=0).loc[truth.index, truth.columns]
    if recipe == "map-llm":
        pairs = zip(truth.iloc[:, 0], map(str.split, given.iloc[:, 0]), strict=True)
        return sum(1 / (row.index(label) + 1) for label, row in pairs if label in row) / len(truth)
    from sklearn import metrics

    if recipe == "birdclef":
        return metrics.roc_auc_score(truth, given)
    pair = truth["label"], given["label"]
    return metrics.accuracy_score(*pair), metrics.f1_score(*pair, average="macro")


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
