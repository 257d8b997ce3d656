import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.mixture import GaussianMixture
from support import CRNN
from torch import nn

import kagglekit as kk
from kagglekit.recipes import sound_events
from kagglekit.recipes.sound_events import decision, frame_models, model
from kagglekit.recipes.sound_events.objective import Lesson, Objective
from kagglekit.recipes.sound_events.sweep import Windows


def made(preset, classes=3, **settings):
    config = sound_events.preset(preset, **settings)
    return config, config.members[0], model.network(config, config.members[0], classes)


@pytest.mark.parametrize(("depth", "context"), [(1, 1), (2, 1), (3, 5)])
def test_the_batched_networks_learn_as_each_would_alone(depth, context):
    config, member, together = made("published", depth=depth, context=context, dropout=0)
    alone = []
    for column in range(3):
        layers = []
        for weight, bias in zip(together.weights, together.biases, strict=True):
            layers += [linear := nn.Linear(*weight.shape[:0:-1]), nn.ReLU()]
            linear.load_state_dict({"weight": weight[column], "bias": bias[column, :, 0]})
        alone.append(nn.Sequential(*layers[:-1]))
    rows, targets = torch.randn(40, context, 1, 59), torch.rand(40, 1, 3) < 0.3
    task = Objective(together, config, member, mixes=False)
    task(rows, targets, torch.ones(40, 1, dtype=bool)).backward()
    for column, network in enumerate(alone):
        logits, wanted = network(rows.flatten(1)), targets[..., column].float()
        nn.functional.binary_cross_entropy_with_logits(logits, wanted).backward()
        for linear, weight in zip(network[::2], together.weights, strict=True):
            torch.testing.assert_close(weight.grad[column], linear.weight.grad)


def test_the_cheap_dropout_keeps_its_share_of_every_unit():
    kept, share = frame_models._kept(torch.empty(20_001, 8), 0.3)
    assert share == pytest.approx(0.7, abs=0.002)
    assert kept.mean(0).numpy() == pytest.approx(np.full(8, share), abs=0.02)


def test_dropout_gives_the_gradients_of_its_mask():
    network = frame_models.PerClass(3, 2, width=4, depth=2, context=1, dropout=0.3).double()

    def repeated(images):
        torch.manual_seed(0)
        return network(images)

    assert torch.autograd.gradcheck(repeated, torch.randn(5, 1, 3, 1).double().requires_grad_())


def test_the_mixtures_give_scikit_learns_likelihood_ratio():
    _, _, mixtures = made("published", backbone="gmm", components=3)
    rng = np.random.default_rng(0)
    sides = [rng.normal(mean, 1, (300, 1, 59)).astype(np.float32) for mean in (0.5, 0)]
    mixtures.fit(0, sides, seed=0)
    mixtures.fit(1, [sides[0][:0], sides[1]], seed=0)
    options = {"covariance_type": "diag", "reg_covar": 1e-3, "max_iter": 40, "random_state": 0}
    theirs = [GaussianMixture(3, **options).fit(side[:, 0].astype(float)) for side in sides]
    frames = rng.normal(size=(50, 59))
    ours = mixtures(torch.tensor(frames.T).float()[None, None])[0]
    expected = theirs[0].score_samples(frames) - theirs[1].score_samples(frames)
    np.testing.assert_allclose(ours[0], expected, atol=1e-3)
    assert (ours[1] < -20).all()


@pytest.mark.parametrize(
    ("backbone", "stride"),
    [("crnn", 1), ("crnn", 16), ("resnet18", 4), ("tf_efficientnet_b0", 2), ("test_convnext", 4)],
)
def test_any_backbone_answers_at_the_stride(backbone, stride):
    *_, network = made("small", **CRNN | {"backbone": backbone, "stride": stride, "n_mels": 32})
    assert network(torch.randn(2, 2, 32, 64)).shape == (2, 3, 64 // stride)
    if "convnext" not in backbone:
        assert network.backbone(torch.randn(2, 3, 32, 64)).shape[3] == 64 // stride


@pytest.mark.parametrize("frames", [1, 47, 48, 64, 65, 4896, 4900, 9001])
def test_windows_put_every_score_at_its_frame(frames):
    rows = np.arange(frames, dtype=np.float32).reshape(-1, 1, 1)
    strided = Windows(48, 16, 4).along(lambda images: images[:, 0, :, ::4].cpu().numpy(), rows)
    assert (strided == rows[::4, 0]).all()
    single = Windows(48, 2, 1, False).along(lambda each: each[:, 0, :, 2:-2].cpu().numpy(), rows)
    assert (single == rows[:, 0]).all()


def test_a_clip_never_crosses_into_another_recording():
    rows, targets = np.arange(100.0).reshape(-1, 1, 1), np.arange(200).reshape(-1, 2)
    lesson = Lesson(rows, targets, np.array([1]), np.array([10, 50]), np.array([20, 55]), seed=0)
    batch = lesson.batch(0, size=200, frames=8, reach=2)
    seen = batch["rows"][..., 0, 0]
    assert set(seen.ravel()) == {*range(10, 20), *range(50, 55)} == set(lesson.sample(99).ravel())
    assert np.ptp(seen, 1).max() < 10 and (batch["targets"][..., 0] == 2 * seen[:, 2:-2] + 1).all()


def test_mixing_adds_powers_and_joins_labels():
    config, member, network = made("small", **CRNN, mix_chance=1, gain_db=0, equaliser_db=0)
    images, targets = torch.zeros(2, 2, 24, 64), torch.eye(2)[..., None].repeat(1, 1, 64)
    mixed, joined = Objective(network, config, member, mixes=True)._augmented(images, targets)
    assert joined.all() and not images.any() and not mixed[:, 1].any()
    assert ((mixed[:, 0] > 1.4) & (mixed[:, 0] < 5.5)).all()


def test_the_search_counts_errors_as_the_metric_does():
    rng, rate, classes = np.random.default_rng(0), 44100 / 4096, ["a", "b", "c"]
    scores = kk.postprocess.smooth(rng.random((900, 3)), mean_weight=0)
    truth = kk.events.from_frames(np.roll(scores, 3, 0) > 0.68, classes, frame_rate=rate)
    peaks = decision._peaks(scores, rate)
    true = kk.events.to_frames(truth, classes, frame_rate=1, frames=len(peaks))
    called, grid = (peaks > 0.7) & [False, True, True], np.array([0.6, 0.7, 0.8])
    for threshold, cost in zip(
        grid, decision._costs(true, called, 0, peaks[:, 0], grid), strict=True
    ):
        found = decision.to_events([(scores - [threshold, 0.7, 0.7], rate)], classes, 1e9)
        expected = kk.metrics.segment_based(truth, found)
        assert cost == pytest.approx(expected["error_rate"] - expected["f1"])


def test_each_class_gets_its_own_threshold_and_smoothing():
    rng, frames = np.random.default_rng(0), np.arange(6000)
    active = np.stack([frames % 600 < 300, frames % 50 == 25], 1)
    scores = active * [0.2, 0.15] + rng.normal(0, [0.2, 0.005], active.shape) + [0.6, 0.1]
    truth = kk.events.from_frames(active, ["long", "click"], frame_rate=10)
    config = sound_events.preset(frame_rate=40, stride=4, threshold_shrink=0)
    given, member = ([scores], [truth], ["long", "click"]), config.members[0]
    chosen = decision.choose(*given, config, member)
    shrunk = decision.choose(*given, config.changed(threshold_shrink=0.5), member)
    assert shrunk.thresholds == pytest.approx((np.array(chosen.thresholds) + 0.5) / 2)
    assert chosen.smoothing_seconds[0] >= 2 and 0.65 < chosen.thresholds[0] < 0.8
    assert chosen.smoothing_seconds[1] == 0 and 0.12 < chosen.thresholds[1] < 0.24


def test_models_at_different_rates_decide_together():
    fine, coarse = np.full((40, 1), -0.1), np.full((10, 1), -0.1)
    coarse[5:] = 0.3
    found = decision.to_events([(coarse, 1), (fine, 4)], ["car"], 9.9)
    pd.testing.assert_frame_equal(
        found, pd.DataFrame({"onset": [5.0], "offset": [9.9], "label": np.array(["car"], object)})
    )
