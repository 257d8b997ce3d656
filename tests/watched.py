"""Run every offline command of every recipe with the network refused, and print each attempt.

It is a process of its own, so that imports are watched too. To watch native code and children:
strace -f -e trace=connect,sendto,sendmsg,sendmmsg python tests/watched.py
"""

import sys
from functools import partial
from importlib import import_module
from pathlib import Path

SIZES = {
    "birdclef": {"clips": 2, "unlabelled": 1, "test": 1, "rows": 3},
    "map-llm": {"train": 40, "test": 4},
    "ship-noise": {"vessels": 2, "unlabelled": 1, "test": 1, "passages": 1, "seconds": 1},
    "infrasound": {"events": 2, "test": 1, "sensors": 1},
    "sound-events": {"train": 2, "test": 1, "seconds": 6},
}
STUDIES = {"ship-noise": {"fractions": [1], "studies": ["labels"]}, "infrasound": {}}
FORMATS = {"birdclef": ["openvino", "onnx", "int8"], "map-llm": ["merged"]}
attempts = []


def refuse(event, arguments):
    sending = ("connect", "sendto", "sendmsg", "getaddrinfo", "gethostbyname", "gethostbyaddr")
    if event in ("urllib.Request", *(f"socket.{name}" for name in sending)):
        attempts.append(f"{event} {arguments}")
        raise OSError("no network")


def main(everything):
    import mishaps

    import kagglekit as kk
    from kagglekit import cli

    def run(*line):
        cli.app([str(word) for word in line], standalone_mode=False)

    for recipe, package in kk.recipes.REGISTRY.items():
        demo, kit, folder = import_module(f"{package}.demo"), kk.recipes.get(recipe), Path(recipe)
        demo.generate = partial(demo.generate, **SIZES[recipe])
        made = kit.make_demo(folder)
        brief = {"fold": 0, "folds": 2, "epochs": 1}
        settings = mishaps.QUICK[recipe] | brief
        if recipe == "map-llm":
            settings |= {key: made.settings[key] for key in ("members", "pretrained")}
        made = made._replace(settings=settings)
        kit.make_demo = lambda _, quick=made: quick
        # The demo trains, predicts, reports and scores.
        run("demo", recipe, "--out", folder)
        data, trained = ["--data", made.data, "--out"], folder / "run"
        if recipe == "map-llm":
            sft = mishaps.options(settings | {"preset": "published", "checkpointing": False})
            run("train", recipe, *data, folder / "sft", *sft)
        for to in FORMATS.get(recipe, ["openvino", "onnx"])[: None if everything else 1]:
            run("export", trained, "--to", to)
        if hasattr(kit, "distill"):
            run("distill", trained, *data, folder / "student", "--set=epochs=1")
        if hasattr(kit, "study") and everything:
            own = {key: settings[key] for key in settings.keys() - {"preset"}} | STUDIES[recipe]
            run("study", recipe, *data, folder / "study", "--seeds=1", *mishaps.options(own))
        if everything:
            chosen = mishaps.options(made.prediction)
            run("predict", trained, *data, folder / "out.csv", "--budget=9", *chosen)
    print(attempts, [name for name in sys.modules if name.startswith("openvino_telemetry")])


if __name__ == "__main__":
    sys.addaudithook(refuse)
    main(everything="--quick" not in sys.argv)
