"""The Python package as pip installs it. `tests/run.sh package` runs these.

The two tests named "renders" each compile everything, without CUDA, and pip needs an index.
"""

import json
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from installation import BUILT, ROOT, call

NO_CUDA = "--config-settings=cmake.define.WORLDGEN_CUDA=OFF"

RENDER = """if True:
    import numpy, worldgen
    world = worldgen.Engine("pong", device="cpu").world(seed=7)
    frames = numpy.concatenate([world.step("up", floats=True) for _ in range(3)])
    numpy.save("package.npy", frames)
    worldgen.save_video("package.mp4", frames)
    print(worldgen.__file__)"""


@pytest.fixture
def venv(monkeypatch):
    """A fresh one, outside the checkout."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if "JOBS" in os.environ:
        monkeypatch.setenv("CMAKE_BUILD_PARALLEL_LEVEL", os.environ["JOBS"])
    call(sys.executable, "-m", "venv", "venv")
    return Path("venv").resolve()


def check_pong(venv):
    """The package and its program give the built program's frames, from their own files."""
    listed = json.loads(call(venv / "bin/pip", "list", "--format=json").stdout)
    assert {each["name"] for each in listed} - {"pip", "setuptools"} == {"numpy", "worldgen"}
    package = Path(call(venv / "bin/python", "-c", RENDER).stdout.strip()).parent
    assert venv in package.parents
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()

    words = ["--device", "cpu", "--seed", 7, "--actions", "up", "--frames", 3]
    call(BUILT, *words, "-o", "built.npy", "-o", "built.mp4")
    call(venv / "bin/worldgen", *words, "-o", "installed.npy")
    for name in ("package.npy", "installed.npy"):
        assert np.array_equal(np.load(name), np.load("built.npy"))
    assert Path("package.mp4").read_bytes() == Path("built.mp4").read_bytes()
    pong = json.loads(call(venv / "bin/worldgen", "inspect", "pong", "--json").stdout)
    assert package in Path(pong["file"]).parents


def test_a_wheel_renders_pong(venv):
    call(venv / "bin/pip", "wheel", "--no-deps", NO_CUDA, "--wheel-dir", "wheels", ROOT)
    (wheel,) = Path("wheels").glob("worldgen-*.whl")
    call(venv / "bin/pip", "install", wheel)
    check_pong(venv)


def test_the_last_commit_from_a_git_url_renders_pong(venv):
    call(venv / "bin/pip", "install", NO_CUDA, f"git+{ROOT.as_uri()}")
    check_pong(venv)


def write_empty_wheel(name):
    """Its version beats any real one."""
    with zipfile.ZipFile(f"offered/{name}-999-py3-none-any.whl", "w") as wheel:
        info = f"{name}-999.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 999\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")


def test_the_trainer_takes_worldgen_from_its_checkout_though_a_newer_one_is_offered(venv):
    """pip only resolves here, as what it would build is what the wheel's test builds."""
    Path("offered").mkdir()
    for name in ("worldgen", "torch"):
        write_empty_wheel(name)
    words = ["--dry-run", "--report", "report.json", "--find-links", "offered"]
    call(venv / "bin/pip", "install", *words, ROOT / "samples/train")
    planned = json.loads(Path("report.json").read_text())["install"]
    urls = {each["metadata"]["name"]: each["download_info"]["url"] for each in planned}
    assert "/offered/" in urls["torch"]  # so pip did look there
    assert urls["worldgen"] == ROOT.as_uri()
