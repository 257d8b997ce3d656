import pytest

import kagglekit as kk
from kagglekit import settings
from kagglekit.recipes import birdclef
from kagglekit.training.device import mixed_precision


def plan(config):
    return [(member.name, fold) for member, fold in config.plan]


@pytest.mark.parametrize("name", ["small", "best", "published"])
def test_a_preset_survives_its_record(name):
    config = birdclef.preset(name)
    recorded = config.model_dump(mode="json") | {"cache": config.cache}  # That is the machine's.
    assert settings.check(birdclef.Config, recorded) == config


def test_published_is_the_write_up():
    config = birdclef.preset("published")
    assert [m.backbone[18:] for m in config.members] == ["b3"] * 5 + ["s"]
    assert [fold for _, fold in config.plan] == [0, 1, 2, 3, 4, 0]
    assert [(m.n_fft, m.f_min) for m in config.members] == [(1536, 90), (1024, 50)] * 3
    assert {(m.n_mels, m.clip_frames, m.f_max) for m in config.members} == {(256, 599, 14000)}
    assert (config.batch_size, config.pseudo_batch_size) == (96, 16) and config.pseudo_weight < 1


def test_folds_trained_apart_add_up_to_the_preset():
    apart = [pair for k in range(5) for pair in plan(birdclef.preset("published", fold=k))]
    assert sorted(apart) == sorted(plan(birdclef.preset("published")))
    assert [fold for _, fold in birdclef.preset("published", fold="all").plan] == ["all"] * 6
    assert [fold for _, fold in birdclef.preset("small", fold=[3, 1]).plan] == [1, 3]


def test_a_backbone_makes_one_member():
    config = birdclef.preset("published", backbone="resnet18", folds=3)
    assert plan(config) == [("model", 0), ("model", 1), ("model", 2)]


def test_later_layers_win(tmp_path):
    (path := tmp_path / "my.toml").write_text(
        '\ufeffepochs = 3\nseed = 4\n[[members]]\nbackbone = "a"\ntrain_folds = [1]\nn_mels = 64\n'
        '[[members]]\nbackbone = "b"\n'
    )
    config = birdclef.preset("small", config=path, epochs=7, n_fft=512)
    assert (config.epochs, config.seed) == (7, 4)
    assert [m.n_fft for m in config.members] == [512, 512]
    assert [m.n_mels for m in config.members] == [64, birdclef.preset().members[0].n_mels]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"n_mel": 3}, "Did you mean 'n_mels'"),
        ({"epochs": -1}, "epochs = -1"),
        ({"fold": 5, "folds": 5}, "no fold 5"),
        ({"fold": "first"}, "first"),
        ({"loss": "focal"}, "ce, bce"),
        ({"stages": ["../x"]}, "stages"),
        ({"smoothing": [0.5, 0.5]}, "odd"),
        ({"members": 3}, "list of tables"),
    ],
)
def test_mistakes(changes, message):
    with pytest.raises(kk.InputError, match=message):
        birdclef.preset(**changes)


def test_parse():
    parsed = settings.parse(["a=3", "b=false", "c=my:Loss", "d=[1, 2]", "e = 1e-3", "f=x=y"])
    assert parsed == {"a": 3, "b": False, "c": "my:Loss", "d": [1, 2], "e": 1e-3, "f": "x=y"}


def test_precision_suits_the_device():
    chosen = [mixed_precision("auto", capability) for capability in (None, (7, 5), (8, 0))]
    assert chosen == ["no", "fp16", "bf16"]


@pytest.mark.parametrize("recipe", kk.recipes.REGISTRY)
def test_every_number_has_a_limit(recipe):
    preset = kk.recipes.get(recipe).preset
    values = dict(preset()) | dict(preset().members[0])
    for key in (key for key, value in values.items() if type(value) in (int, float)):
        with pytest.raises(kk.InputError, match=key):
            preset(**{key: 10**12})
    with pytest.raises(kk.InputError, match="batch_size is 1000000, and its limit is 65,536"):
        preset(batch_size=10**6)
