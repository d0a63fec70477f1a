"""`cmake --install`. test_release.py has the slow checks."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from installation import (
    BUILD,
    BUILT,
    HAS_LIBRARY,
    MODULE,
    ROOT,
    bundled_names,
    call,
    check_program,
    commands,
    inspect,
)


def test_a_moved_installation_uses_its_own_files(prefix):
    check_program(prefix, frames=1)


def test_it_runs_through_a_link_on_the_path(prefix):
    copy = Path(shutil.copytree(prefix, Path("copy").resolve()))
    config = copy / "share/worldgen/configs/pong.yaml"
    config.write_text(config.read_text().replace("fps: 30", "fps: 17"))
    Path("links").mkdir()
    Path("links/worldgen").symlink_to("../copy/bin/worldgen")
    result = call("worldgen", "--frames", 1, "--json", env={**os.environ, "PATH": "links"})
    assert json.loads(result.stdout)["fps"] == 17


def test_a_program_without_its_configs_says_so(prefix):
    Path("lone/bin").mkdir(parents=True)
    program = shutil.copy(prefix / "bin/worldgen", "lone/bin")
    assert f"using {ROOT}/configs/pong.yaml" in call(program, "--frames", 1, "--quiet").stderr
    assert "were not found" in call(program, "inspect", "room", status=2).stderr


def test_a_name_means_a_bundled_config_unless_a_file_has_it():
    room = inspect(BUILT, ROOT / "configs/room.yaml")
    assert inspect(BUILT, "room") == room
    Path("jobs").mkdir()
    Path("jobs/a.yaml").write_text("config: room\njobs: [{output: a.npy, frames: 1}]")
    call(BUILT, "batch", "jobs/a.yaml")
    Path("room").mkdir()
    call(BUILT, "--config", "room", "--frames", 1, "-o", "a.npy")
    assert Path("a.npy").read_bytes() == Path("jobs/a.npy").read_bytes()

    shutil.copy(ROOT / "configs/toy-wm-dit.yaml", "pong")
    assert inspect(BUILT, "pong")["model"] == inspect(BUILT, "toy-wm-dit")["model"]
    for wrong in ("room.yaml", "configs/room.yaml"):
        assert "just 'room'" in call(BUILT, "--config", wrong, "--frames", 1, status=2).stderr
    assert ", ".join(bundled_names()) in call(BUILT, "inspect", "rooms", status=2).stderr


@pytest.mark.skipif(not (BUILD / MODULE).exists(), reason="needs a build with CUDA")
def test_the_program_finds_the_cuda_module(prefix):
    shutil.copytree(prefix, "copy")
    words = ["copy/bin/worldgen", "--frames", 1, "--device", "cuda"]
    assert "CUDA module" not in call(*words, status=None).stderr
    shutil.rmtree(next(Path("copy").rglob(MODULE)).parent)
    assert "no CUDA module" in call(*words, status=2).stderr


@pytest.mark.skipif(not HAS_LIBRARY, reason="needs the library")
def test_the_library_shows_only_its_public_names(prefix):
    (header,) = (path for path in (prefix / "include").rglob("*") if path.is_file())
    assert all(re.fullmatch(r"<\w+>", n) for n in re.findall("#include (.*)", header.read_text()))
    symbols = call("nm", "-DCj", "--defined-only", next(prefix.rglob("libworldgen.so"))).stdout
    assert "worldgen::api::World::step" in symbols
    assert all(re.match(r"([\w ]+ for )?worldgen::api::", line) for line in symbols.splitlines())


def test_the_man_page_has_every_option(prefix):
    page = (prefix / "share/man/man1/worldgen.1").read_text().replace("\\-", "-")
    sections = page.split(".SH OPTIONS")[1].split(".SH EXIT")[0].split(".SS worldgen ")
    for (name, flags), section in zip(commands().items(), sections, strict=True):
        assert section.startswith(name)
        assert {flag for flag in flags if flag.startswith("--")} <= set(
            re.findall(r"--[\w-]+", section)
        )


def test_bash_completes(prefix):
    def complete(*words):
        script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _worldgen "$1" "${@: -1}" "${@: -2:1}"; printf '%s\\n' "${COMPREPLY[@]}" """
        file = prefix / "share/bash-completion/completions/worldgen"
        output = call("bash", "-c", script, file, prefix / "bin/worldgen", *words).stdout
        return set(output.splitlines()) - {""}

    Path("a folder").mkdir()
    Path("a file.yaml").touch()
    files = {"a folder", "a file.yaml"}
    for name, flags in commands().items():
        assert complete(*name.split(), "-") == flags
    assert complete("b") == {"batch", "bench"}
    assert complete("batch", "") == complete("--prompt", "a") == files
    assert complete("convert", "-o", "") == {"a folder"}
    assert complete("play", "--config", "") == files | set(bundled_names())
    assert complete("--pilot", "pong-") == {"pong-pilot"}
    assert complete("--device", "") == {"auto", "cpu", "cuda"}
    assert complete("bench", "--commit", "=", "l") == {"last-step"}
    assert complete("bench", "--quantize", "") == {"int4"}
    assert complete("bench", "--group", "") == {"64", "128"}
    assert complete("--frames", "") == set()
