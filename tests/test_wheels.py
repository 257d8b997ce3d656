"""Wheels are for Kaggle's image: all that it lacks, and nothing that it has."""

import shutil
import sys
import zipfile

import pytest
from support import ABSENT_FROM_IMAGE

import kagglekit as kk
from kagglekit.kaggle import image, library, manifest

LINUX = "manylinux_2_28_x86_64"


def shipped(made, python="3.13"):
    return sorted(manifest.read(made.path / "wheels")["install"][python])


def projects(made, python="3.13"):
    return ["-".join(name.split("-")[:2]) for name in shipped(made, python)]


def test_dependencies_follow_kaggles_python_and_platform(bundle, index):
    markers = {
        "on-linux": 'sys_platform == "linux"',
        "on-mac": 'sys_platform == "darwin"',
        "old-python": 'python_version < "3.12"',
        "new-python": 'python_version >= "3.13"',
    }
    index.add(
        "top",
        "1.0",
        "Requires-Dist: fast",
        *(f"Requires-Dist: {k}; {v}" for k, v in markers.items()),
    )
    for name in markers:
        index.add(name)
    for python in ("cp311", "cp312", "cp313"):
        for platform in (LINUX, "manylinux_2_39_x86_64", "manylinux_2_28_aarch64", "win_amd64"):
            index.add("fast", tag=f"{python}-{python}-{platform}")
    made = bundle(require=["top"])
    assert projects(made, "3.12") == ["fast-1.0", "on_linux-1.0", "top-1.0"]
    assert projects(made) == ["fast-1.0", "new_python-1.0", "on_linux-1.0", "top-1.0"]
    compiled = sorted(path.name for path in made.path.rglob("fast*"))
    assert compiled == [f"fast-1.0-{each}-{each}-{LINUX}.whl" for each in ("cp312", "cp313")]


def test_the_images_packages_stay_and_decide_the_versions(bundle, index):
    index.add("numpy", "9.0")
    index.add("torchmetrics")
    for version, numpy in (("1.0", "1.0"), ("2.0", "2.1"), ("3.0", "9.0")):
        index.add("top", version, f"Requires-Dist: numpy>={numpy}", "Requires-Dist: torchmetrics")
    made = bundle(require=["top", "einops"])
    assert (projects(made, "3.12"), projects(made, "3.13")) == (["top-1.0"], ["top-2.0"])
    for requirement in ("top==3.0", "numpy>=9", index.folder / "numpy/numpy-9.0-py3-none-any.whl"):
        with pytest.raises(kk.InputError, match=r"(?s)numpy.*--isolate"):
            bundle(require=[requirement])
    assert projects(kk.kaggle.bundled.load(made)) == ["top-2.0"]


def test_an_extra_of_an_image_package_is_followed(bundle, index):
    index.add("einops", "0.8.2", "Provides-Extra: all", 'Requires-Dist: more; extra == "all"')
    index.add("more")
    assert projects(bundle(require=["einops[all]"])) == ["more-1.0"]


def test_the_version_installed_here_is_preferred(bundle, index, caplog):
    from importlib.metadata import version

    for each in (version("ruff"), "99.0"):
        index.add("ruff", each)
    assert projects(bundle(require=["ruff"])) == [f"ruff-{version('ruff')}"]
    assert projects(bundle(require=["ruff>=99"])) == ["ruff-99.0"]
    assert caplog.text.count("gets ruff") == caplog.text.count("gets ruff 99.0, and you have") == 2


@pytest.fixture
def source(tmp_path, index):
    """A project whose build back end is its own, and is missing on Kaggle."""

    def write(tag):
        wheel, folder = index.add("mine", tag=tag), tmp_path / "my source/mine-1.0"
        folder.mkdir(parents=True)
        shutil.move(wheel, folder)
        (folder / "pyproject.toml").write_text(
            '[project]\nname = "mine"\nversion = "1.0"\n'
            '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n'
        )
        (folder / "own.py").write_text(
            "import shutil\ndef build_wheel(out, *a, **k):\n"
            f"    shutil.copy({wheel.name!r}, out)\n    return {wheel.name!r}\n"
        )
        sdist = shutil.make_archive(wheel.parent / folder.name, "gztar", folder.parent, folder.name)
        index.list(wheel.parent / sdist)
        return folder

    return write


@pytest.mark.parametrize("form", ["sdist", "folder", "requirements.txt"])
def test_a_source_package_ships_as_a_wheel(bundle, source, form):
    folder = source("py3-none-any")
    (listing := folder.parent / "requirements.txt").write_bytes(b"\xef\xbb\xbf# Mine\r\nmine\r\n")
    made = bundle(require={"sdist": "mine", "folder": folder, "requirements.txt": listing}[form])
    assert shipped(made) == ["mine-1.0-py3-none-any.whl"]
    assert "mine.py" in zipfile.ZipFile(made.path / "wheels" / shipped(made)[0]).namelist()


def test_what_is_compiled_for_this_machine_is_refused(bundle, source, index):
    source("cp{0}{1}-cp{0}{1}-linux_x86_64".format(*sys.version_info))
    with pytest.raises(kk.InputError, match="compiled code"):
        bundle(require="mine")
    with pytest.raises(kk.InputError, match=r"Python 3\.12"):
        bundle(require=index.add("fast", tag=f"cp311-cp311-{LINUX}"))


def test_vllm_gets_an_environment_of_its_own(bundle, index):
    index.add("vllm", "1.0", "Requires-Dist: torch==99.0")
    index.add("torch", "99.0")
    wheels = manifest.read(bundle(require="vllm").path / "wheels")
    own = ["own/torch-99.0-py3-none-any.whl", "own/vllm-1.0-py3-none-any.whl"]
    assert wheels["separate"] == {"vllm": {"3.12": own, "3.13": own}}
    assert wheels["install"] == {"3.12": [], "3.13": []}


def test_many_wheels_keep_under_the_limit_of_top_level_files(bundle, index):
    names = [index.add(f"part{number}").parent.name for number in range(50)]
    made = bundle(require=names)
    assert len(shipped(made)) == 50 and len(list((made.path / "wheels").iterdir())) == 3


@pytest.mark.parametrize("requirement", ["--index-url=x", "a\n-e .", "./absent", "no such"])
def test_a_requirement_is_no_option(bundle, requirement):
    with pytest.raises(kk.InputError, match=r"not a requirement|does not exist|Cannot find wheels"):
        bundle(require=requirement)


def test_a_pip_freeze_as_kaggle_prints_it(tmp_path):
    lines = [
        "\ufeffIPyKernel==6.17.1",
        "numpy==2.0.2  # pinned",
        "torch @ https://example.invalid/cu128/torch-2.10.0%2Bcu128-cp312-cp312-linux_x86_64.whl",
        "torchvision==0.25.0+cu128",
        "google-colab @ file:///colabtools/dist/google_colab-1.0.0.tar.gz",
        "-e git+https://example.invalid/x.git#egg=x",
        "kagglekit==0.1",
        "",
    ]
    (path := tmp_path / "freeze.txt").write_text("\r\n".join(lines), encoding="utf-8")
    assert image.read(path, "3.12") == {
        **dict.fromkeys(["pip", "google-colab"]),
        **{"ipykernel": "6.17.1", "numpy": "2.0.2", "torch": "2.10.0", "torchvision": "0.25.0"},
    }
    path.write_text("Package Version\n------- -------\nnumpy   2.0.2\n")
    with pytest.raises(kk.InputError, match=r"line 1.*pip freeze"):
        image.read(path, "3.12")


@pytest.mark.parametrize("python", image.PYTHONS)
def test_no_lower_bound_is_above_the_images_version(python):
    from packaging.requirements import Requirement

    present = image.read(library.default_image(), python)
    needed = {each.name: each.specifier for each in map(Requirement, library.requirements(python))}
    assert needed.keys() - present.keys() == ABSENT_FROM_IMAGE
    assert [n for n in needed if present.get(n) and present[n] not in needed[n]] == []


def test_small_dependencies_ship_although_the_image_has_them(bundle, index, monkeypatch):
    present = image.read(library.default_image(), "3.13")
    monkeypatch.setattr(library, "requirements", lambda python: ["orjson", "pooch", "torch"])
    index.add("orjson", "3.13")
    index.add("platformdirs", present["platformdirs"])
    for version in (present["pooch"], "99.0"):
        index.add("pooch", version, "Requires-Dist: platformdirs", "Requires-Dist: numpy")
    spares = [f"{name}-{present[name]}" for name in ("platformdirs", "pooch")]
    assert projects(bundle(image=None)) == ["orjson-3.13", *spares]


@pytest.mark.parametrize("python", image.PYTHONS)
def test_no_dependency_excludes_the_images_version(python):
    """Installing kagglekit there must replace nothing, through any package that the image lacks."""
    from importlib import metadata

    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    present = image.read(library.default_image(), python)
    environment = image.markers(python) | {"extra": ""}
    pending, conflicts = ["kagglekit"], []
    while pending:
        for requirement in map(Requirement, metadata.requires(name := pending.pop()) or []):
            if requirement.marker and not requirement.marker.evaluate(environment):
                continue
            if (dependency := canonicalize_name(requirement.name)) not in present:
                pending.append(dependency)
            elif present[dependency] and present[dependency] not in requirement.specifier:
                conflicts.append(f"{name} needs {requirement}")
    assert conflicts == []
