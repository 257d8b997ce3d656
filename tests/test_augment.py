import pytest
import torch
import torchaudio

import kagglekit as kk


@pytest.fixture
def waves():
    torch.manual_seed(0)
    batch = torch.randn(64, 500) * torch.rand(64, 1)
    before = batch.clone()
    yield batch
    assert torch.equal(batch, before)


def test_gain_is_drawn_for_each_wave(waves):
    db = 20 * (kk.augment.gain(waves, db=(-6, 3)).norm(dim=1) / waves.norm(dim=1)).log10()
    assert -6 <= db.min() < -5 and 2 < db.max() <= 3


def test_add_noise_equals_torchaudio(waves):
    noise = torch.randn_like(waves)
    expected = torchaudio.functional.add_noise(waves, noise, torch.full((64,), 7.0))
    torch.testing.assert_close(kk.augment.add_noise(waves, noise, snr_db=(7, 7), p=1), expected)
    assert torch.equal(kk.augment.add_noise(waves, noise, p=0), waves)
    assert torch.equal(kk.augment.add_noise(waves, noise * 0, p=1), waves)


def test_mix_adds_the_wave_whose_label_it_adds(waves):
    mixed, targets = kk.augment.mix(waves, torch.eye(64), db=(0, 0), p=0.5)
    assert 16 < (targets.sum(1) == 2).sum() < 48
    for row in range(64):
        heard = targets[row].nonzero().flatten()
        expected = sum(waves[i] * waves[row].norm() / waves[i].norm() for i in heard)
        torch.testing.assert_close(mixed[row], expected)


def test_a_lone_wave_is_not_mixed_with_itself(waves):
    assert torch.equal(kk.augment.mix(waves[:1], torch.eye(1), p=1)[0], waves[:1])


def test_masks_are_whole_stripes_of_bounded_width(waves):
    images = waves.view(64, 2, 10, 25)
    masked = kk.augment.mask(images, bins=3, frames=6)
    changed = (masked != images)[:, 0]
    rows, columns = changed.all(2), changed.all(1)
    assert torch.equal(changed, rows[:, :, None] | columns[:, None])
    assert set(rows.sum(1).tolist()) == {0, 1, 2, 3} and columns.sum(1).max() == 6
    assert torch.equal(masked[:, 1] != images[:, 1], changed)


def test_flip_reverses_some_waves_and_moves_no_line():
    waves = torch.randn(64, 100)
    flipped = kk.augment.flip(waves)
    backwards = (flipped == waves.flip(1)).all(1)
    assert 10 < backwards.sum() < 54 and torch.equal(flipped[~backwards], waves[~backwards])
    torch.testing.assert_close(*(torch.fft.rfft(x).abs() for x in (flipped, waves)))


def test_truncate_keeps_one_stretch_and_pads_with_zeros():
    cut = kk.augment.truncate(torch.arange(1.0, 101).repeat(200, 1), most=0.3)
    lengths = (cut > 0).sum(1)
    assert lengths.min() in (70, 71) and lengths.max() == 100 and cut[:, 0].max() > 15
    for row, length in zip(cut, lengths, strict=True):
        assert (row[:length].diff() == 1).all() and not row[length:].any()


def test_roll_wraps_round():
    waves = torch.arange(50.0).repeat(20, 1)
    rolled = kk.augment.roll(waves)
    assert torch.equal(rolled, (waves + rolled[:, :1]) % 50) and len(rolled[:, 0].unique()) > 5
