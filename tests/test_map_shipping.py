import json
import shutil

from map_support import read

import kagglekit as kk
from kagglekit.recipes import map_llm


def test_a_rehearsal_equals_predict_and_one_base_serves_every_run(
    llm_run, questions, bundle, tmp_path
):
    second = shutil.copytree(llm_run.path, tmp_path / "second")
    made = bundle(llm_run, second)
    assert len(list(made.path.rglob("model.safetensors"))) == 1
    assert len(list(made.path.rglob("adapter_model.safetensors"))) == 4
    assert not list(made.path.rglob("calibration.json"))
    assert made.kernel["enable_gpu"] and made.record["minutes"] == 540
    assert made.kernel["competition_sources"] == ["map-charting-student-math-misunderstandings"]
    verdict = kk.rehearse(made, questions)
    kk.predict([llm_run, second], questions, out=tmp_path / "expected.csv")
    assert verdict.submission.read_text() == (tmp_path / "expected.csv").read_text()
    assert verdict.projected_minutes[0] > 0


def test_a_base_on_kaggle_is_attached_and_found(
    llm_run, questions, tiny, bundle, tmp_path, monkeypatch
):
    handle = "qwen-lm/tiny/transformers/default/1"
    made = bundle(llm_run, base=f"kaggle:{handle}")
    assert made.kernel["model_sources"] == [handle] and not list(made.path.rglob("config.json"))
    shutil.copytree(tiny["backbone"], tmp_path / "kaggle/input/models" / handle)
    expected = kk.predict(llm_run, questions)
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    monkeypatch.setenv("KAGGLEKIT_ROOT", str(tmp_path))
    (shipped,) = made.path.glob("models/runs/*")
    assert kk.predict(shipped, questions, base=f"kaggle:{handle}").equals(expected)


def test_vllm_ships_in_an_environment_of_its_own(llm_run, bundle, index):
    index.add("vllm", "0.36.0")
    made = bundle(llm_run, backend="vllm")
    assert list(json.loads((made.path / "wheels/manifest.json").read_text())["separate"]) == [
        "vllm"
    ]


def test_training_rows_stand_in_for_a_placeholder_test(questions, tmp_path):
    folder = shutil.copytree(questions, tmp_path / "data")
    for name in ("test.csv", "sample_submission.csv"):
        read(folder / name)[:3].to_csv(folder / name, index=False)
    assert "300 training rows" in map_llm.hidden_test(folder, tmp_path)
    test, sample = read(tmp_path / "test.csv"), read(tmp_path / "sample_submission.csv")
    assert list(test) == list(read(folder / "test.csv")) and len(test) == 300
    assert list(sample["row_id"]) == list(test["row_id"])
