"""Checks for any installed copy. WORLDGEN_BUILD is the build folder."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("WORLDGEN_BUILD", ROOT / "build")).resolve()
BUILT = BUILD / "worldgen"
MODULE = "libworldgen-cuda.so"
HAS_LIBRARY = (BUILD / "libworldgen.so").exists()


def call(*words, status=0, **options):
    """With `status=None`, any will do."""
    result = subprocess.run([*map(str, words)], capture_output=True, text=True, **options)
    assert status in (None, result.returncode), result.stdout + result.stderr
    return result


def inspect(program, config):
    return json.loads(call(program, "inspect", config, "--json").stdout)


def commands():
    """Each command's flags, as its --help lists them. Rendering is ''."""

    def flags(*command):
        lines = re.findall(
            r"^ +((?:-\w, ?)?--[\w-]+)", call(BUILT, *command, "--help").stdout, re.M
        )
        return set(re.findall(r"-[\w-]+", " ".join(lines)))

    listed = re.split("subcommands:", call(BUILT, "--help").stdout, flags=re.I)[1]
    names = re.findall(r"^  (\w+)", listed, re.M)
    assert "batch" in names and "--frames" in flags()
    return {"": flags(), **{name: flags(name) for name in names}}


def bundled_names():
    return sorted(path.stem for path in (ROOT / "configs").glob("*.yaml"))


def check_program(prefix, frames):
    """It gives the built program's video, from the prefix's own files."""
    program = prefix / "bin/worldgen"
    for name in bundled_names():
        installed, built = inspect(program, name), inspect(BUILT, name)
        for key in built.keys() & {"file", "checkpoint"}:
            built[key] = built[key].replace(str(ROOT), str(prefix / "share/worldgen"))
        assert installed["file"] == str(prefix / f"share/worldgen/configs/{name}.yaml")
        assert installed == built
    call(program, "--pilot", "pong-pilot", "--frames", 1, "-o", "piloted.npy")
    assert "warning" not in call(program, "--frames", frames).stderr
    call(BUILT, "--frames", frames, "-o", "built.mp4")
    assert Path("out.mp4").read_bytes() == Path("built.mp4").read_bytes()


def build_sample(source, build, *options):
    call("cmake", "-S", source, "-B", build, "-G", "Ninja", *options)
    call("cmake", "--build", build, "-j", os.environ.get("JOBS", "1"))
    return build / "step_world"


def check_sample(sample):
    """samples/library draws what the program draws."""
    call(sample, "cpu")
    for action in ("up", "down"):
        words = f"--device cpu --seed 7 --frames 30 --actions stay*20,{action} -o frames.npy"
        call(BUILT, *words.split())
        last = np.clip(np.load("frames.npy")[-1], -1, 1)
        pixels = np.rint((last / 2 + 0.5) * 255).astype(np.uint8).tobytes()
        assert Path(f"{action}.ppm").read_bytes() == b"P6\n32 32\n255\n" + pixels
