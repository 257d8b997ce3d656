"""Quantised bases, and vLLM and llm-compressor themselves: `make test-vllm` and `make test-awq`."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from map_support import SMOL, as_autoawq, log_probs

import kagglekit as kk
from kagglekit import files
from kagglekit.recipes.map_llm import bases, engines, packed, proof, rescale, saved, sources
from kagglekit.recipes.map_llm.config import Serving


def only_llm(run, folder):
    """A copy of the run's first language model, as a run of its own."""
    copy = Path(shutil.copytree(run.path, folder))
    record = dict(run.record)
    member = record["settings"]["members"][0] | {"train_folds": [0]}
    files.write_json(copy / "run.json", record | {"settings": run.settings | {"members": [member]}})
    return kk.runs.load(copy)


def gap(found, expected):
    """The mean difference in the probability of each row's likeliest label."""
    return np.abs(np.exp(found) - np.exp(expected)).max(1).mean()


def test_an_adapter_is_rescaled_for_an_autoawq_base(
    llm_run, questions, tiny, tmp_path, monkeypatch
):
    run = only_llm(llm_run, tmp_path / "run")
    expected, load = log_probs(run, questions), packed.load
    # The scales are read from the 4-bit files. The model runs unrounded, so only they can be off.
    as_autoawq(tiny["backbone"], tmp_path / "awq").save_pretrained(tmp_path / "floats")
    monkeypatch.setattr(packed, "load", lambda _, *a, **k: load(tmp_path / "floats", *a, **k))
    rescaled = gap(log_probs(run, questions, base=tmp_path / "awq"), expected)
    monkeypatch.setattr(rescale, "is_awq", lambda folder: False)
    monkeypatch.setattr(proof, "check", lambda *_: None)
    unscaled = gap(log_probs(run, questions, base=tmp_path / "awq"), expected)
    assert rescaled < 0.01 and unscaled > 5 * rescaled
    with pytest.raises(kk.InputError, match="already quantised"):
        kk.train("map-llm", questions, out=tmp_path / "other", backbone=tmp_path / "awq")


def test_quantised_weights_ship_in_place_of_the_base(llm_run, tiny, bundle, index, tmp_path):
    runs = [kk.runs.load(shutil.copytree(llm_run.path, tmp_path / name)) for name in "ab"]
    as_autoawq(tiny["backbone"], sources.export_folder(saved.models(runs[1])[0], "awq"))
    index.add("vllm", "0.36.0")
    made = bundle(*runs)
    (described,) = made.path.rglob("config.json")
    assert bases.is_quantised(described.parent) and list(made.path.glob("wheels/own/vllm*"))


def test_two_t4s_get_tensor_parallelism_and_fp16(llm_run, tiny, monkeypatch):
    asked = []
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("kagglekit.training.device.mixed", lambda _: "fp16")
    monkeypatch.setattr(engines.Worker, "ask", lambda self, request: asked.append(request))
    engines.Vllm(Path(tiny["backbone"]), saved.models(llm_run)[:2], Serving()).close()
    expected = {
        "tensor_parallel_size": 2,
        "dtype": "float16",
        "block_size": 16,
        "max_lora_rank": 16,
    }
    assert asked[0].items() >= expected.items()


@pytest.mark.vllm
def test_vllm_serves_every_fold_from_one_base(llm_run, questions):
    found = log_probs(llm_run, questions, backend="vllm")
    np.testing.assert_allclose(
        found, log_probs(llm_run, questions, backend="transformers"), atol=1e-3
    )


@pytest.mark.vllm
def test_vllm_reads_a_merged_models_label_logits(sft_run, questions, tmp_path):
    run = kk.runs.load(shutil.copytree(sft_run.path, tmp_path / "run"))
    kk.export(run, "merged")
    found = log_probs(run, questions, backend="vllm", weights="merged")
    np.testing.assert_allclose(found, log_probs(run, questions, backend="transformers"), atol=1e-3)


@pytest.mark.vllm
def test_vllm_agrees_on_smollm2(questions, tmp_path):
    run = kk.train("map-llm", questions, out=tmp_path, backbone=SMOL, max_rows=64, precision="fp32")
    found, expected = (log_probs(run, questions, backend=b) for b in ("vllm", "transformers"))
    print(f"largest difference: {np.abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, atol=1e-3)


# vLLM's 4-bit kernels for a CPU need AVX-512, and compute in bfloat16.
@pytest.mark.vllm
def test_vllm_serves_an_adapter_on_an_autoawq_base(llm_run, questions, tiny, tmp_path):
    run = only_llm(llm_run, tmp_path / "run")
    as_autoawq(tiny["backbone"], tmp_path / "awq")
    found = log_probs(run, questions, backend="vllm", base=tmp_path / "awq", precision="bf16")
    assert gap(found, log_probs(run, questions, backend="transformers")) < 0.1


@pytest.fixture(scope="module", params=["llm_run", "sft_run"])
def quantised(request, questions, tmp_path_factory):
    run = only_llm(request.getfixturevalue(request.param), tmp_path_factory.mktemp("q") / "run")
    (folder,) = kk.export(run, "awq")
    assert rescale.is_awq(folder) and (folder.parent.name == "bases") == (
        request.param == "llm_run"
    )
    return run


@pytest.mark.awq
def test_an_awq_export_predicts_in_its_own_environment(quantised, questions, tmp_path):
    code = (
        "import sys, numpy; from kagglekit.recipes import map_llm; "
        "scores = map_llm.score_test(*sys.argv[1:3], backend='transformers', weights='awq'); "
        "numpy.save(sys.argv[3], numpy.log(scores.probs))"
    )
    python = os.environ["KAGGLEKIT_AWQ_PYTHON"]
    subprocess.run([python, "-c", code, quantised, questions, tmp_path / "found.npy"], check=True)
    expected = log_probs(quantised, questions, backend="transformers")
    assert 0 < gap(np.load(tmp_path / "found.npy"), expected) < 0.1


@pytest.mark.vllm
def test_vllm_serves_an_awq_export(quantised, questions):
    found = log_probs(quantised, questions, backend="vllm", precision="bf16")
    assert 0 < gap(found, log_probs(quantised, questions, backend="transformers")) < 0.1
