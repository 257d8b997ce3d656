"""birdclef: training, export, the report, and one-minute oggs to submission.csv.

Prediction's peer has the published ensemble's networks, at the fastest of four thread and batch
settings. Both sides start from converted models on disk: loading and compiling count.
"""

import shutil
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch

import kagglekit as kk
from benchmarks.peers import birdclef_predict
from benchmarks.speed import commands, timing
from benchmarks.speed.timing import THIN, Job, Script
from kagglekit import files, threads
from kagglekit.recipes import birdclef
from kagglekit.recipes.birdclef import demo, saved, spans
from kagglekit.recipes.birdclef.examples import prepare
from kagglekit.recipes.birdclef.front_end import FrontEnd

ov = birdclef_predict.ov


def convert(model, path):
    with torch.no_grad():
        program = torch.export.export(model.network(), (torch.zeros(1, 3, 256, 599),))
    ov.save_model(ov.convert_model(program), path, compress_to_fp16=False)


def untrained(work):
    """Runs with 206 scored and 110 unscored classes. `published` is converted both ways."""
    if not (data := work / "data").exists():
        demo.generate(data, clips=1, unlabelled=0, test=4)
        labels = [f"class{number}" for number in range(316)]
        table = pd.DataFrame({"primary_label": labels * 5, "filename": range(316 * 5)})
        table.to_csv(data / "train.csv", index=False)
        (data / "sample_submission.csv").write_text(",".join(["row_id", *labels[:206]]))
    blank = partial(kk.train, "birdclef", data, epochs=0, pretrained=False)
    runs = {f"`{name}`": blank(out=work / name, preset=name) for name in ("published", "best")}
    runs["`best`'s student"] = kk.distill(runs["`best`"], data, out=work / "student", epochs=0)
    for run in runs.values():
        kk.export(run)
    models = saved.models(runs["`published`"])
    members = [(each.member.name, each.member.n_fft, each.member.f_min) for each in models]
    files.write_json(work / "members.json", members)
    for model in models:
        if not (path := work / f"{model.member.name}.xml").exists():
            convert(model, path)
    return runs


def fastest_setting(work, paths, run):
    """The last two members, a b3 and the s, are enough to choose by."""
    ways = product((1, threads.cores()), (1, 12))
    trials = {way: birdclef_predict.Ensemble(work, *way, slice(-2, None)) for way in ways}
    calls = {
        way: partial(each.predict, paths[:1], work / "trial.csv") for way, each in trials.items()
    }
    # Both sides run the same networks, so the same input makes it the same job.
    view = spans.View(saved.run_config(run).members[-2].features, None)
    waves = torch.from_numpy(view.waves(next(spans.pieces(paths[0], view.margin))))
    images = next(trials[1, 12].jobs(paths))[1]
    np.testing.assert_allclose(images, FrontEnd(view.features)(waves), atol=0.01)
    times = timing.fastest(calls)
    return min(times, key=times.get)


def prediction(work, runs):
    paths, out = kk.audio.find(work / "data/test_soundscapes"), work / "ours.csv"
    setting = fastest_setting(work, paths, runs["`published`"])
    for count in (2, 20):
        folder, name = commands.repeated(paths, count, work / f"{count}"), "predict birdclef"
        script = Script("birdclef_predict", work, *setting, folder, work / "theirs.csv")
        jobs = [
            commands.prediction(
                f"{name} {each}, {count} files", run, folder, out, {"OpenVINO": script}
            )
            for each, run in runs.items()
        ]
        larger = partial(
            kk.predict, runs["`best`'s student"], commands.repeated(paths, 200, work / "200")
        )
        timing.compare_several(jobs, larger if count == 20 else None)
    for preset in runs:
        add_marginal_row(f"predict birdclef {preset}")


def add_marginal_row(job):
    """Add the time for each file beyond the second, which leaves out the start-up."""
    rows = {row.job: row for row in timing.rows if row.through == "library"}
    few, many = rows.get(f"{job}, 2 files"), rows.get(f"{job}, 20 files")
    if few and many:
        ours, theirs = (many.ours - few.ours) / 18, (many.theirs - few.theirs) / 18
        timing.add(timing.Row(f"{job}, each further file", "library", ours, many.peer, theirs))


def export(work, runs):
    """One of `published`'s members. Ours also makes it fit for one pass, and proves it."""
    settings = {"preset": "published", "epochs": 0, "pretrained": False, "fold": 0}
    run = kk.train(
        "birdclef", work / "data", out=work / "one", backbone="tf_efficientnetv2_b3", **settings
    )
    (model,) = saved.models(run)
    peers = {"openvino.convert_model": partial(convert, model, work / "one.xml")}
    clear = partial(shutil.rmtree, model.folder / "openvino", ignore_errors=True)
    timing.compare(Job("export a b3", partial(kk.export, run), peers, floor=THIN, before=clear))


def training(work, clips):
    """One epoch of `small`'s first member, with no layer frozen."""
    if not (data := work / f"clips-{clips}").exists():
        demo.generate(data, clips=clips, unlabelled=0, test=1, rows=1)
    settings = {"backbone": "efficientnet_b0", "pretrained": False, "stages": "one", "epochs": 1}
    settings |= {"cap": clips, "floor": 1, "folds": 5}
    config, loaded = birdclef.preset(fold=0, **settings), birdclef.load(data)
    member, folds = config.members[0], prepare(loaded, config).table["fold"]
    sides = commands.sides(
        loaded.clips["path"], [path.parent.name for path in loaded.clips["path"]], folds
    )
    mel = member.model_dump(include={"n_fft", "hop_length", "n_mels", "f_min", "f_max"})
    plan = commands.plan(
        work / f"plan-{clips}.json",
        **sides,
        mel=mel | {"sample_rate": 32000},
        backbone=member.backbone,
        channels=3,
        samples=member.clip_samples,
        batch_size=config.batch_size,
        steps=-(-len(sides["train"]) // config.batch_size),
    )
    peers = {"timm, torchaudio": Script("spectrogram", "train", plan, work / "theirs.pt")}
    name = f"train birdclef, {len(folds)} clips"
    yield commands.training(name, "birdclef", data, work / "run", settings, peers, floor=THIN)


def main(work):
    if timing.wanted("train birdclef", "report"):
        timing.sizes(partial(training, work), 10, 100, grow=False)
        run = next(training(work, 10)).ours()
        timing.compare(Job("report", partial(kk.report.write, run), command=["report", run.path]))
    if timing.wanted("predict birdclef", "export"):
        runs = untrained(work)
        export(work, runs)
        prediction(work, runs)
