"""Bad weights, odd names and a failing machine, in each command that they concern."""

import fcntl
import json
import os
import resource
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from program import (
    PROGRAM,
    ROOT,
    TIMEOUT,
    TINY,
    command,
    contents,
    cpu_only,
    is_writing,
    limited,
    needs_ffmpeg,
    refused,
    render,
    run,
    running,
)

WAYPOINT = ROOT / "tests/data/waypoint"
VAE = "vae/diffusion_pytorch_model.safetensors"
NAMES = [
    "a b",
    "pipe:0",
    "concat:a|b",
    "file:a",
    "50% %d %s",
    "my%20dog",
    "-x",
    "世界 мир",
    "a'\"$b",
]


def copy_waypoint():
    Path("../waypoint/vae").mkdir(parents=True)
    for name in ("config.yaml", "model.safetensors", VAE):
        shutil.copy(WAYPOINT / name, f"../waypoint/{name}")
    return Path("../waypoint")


def spoil(path):
    """Makes the last number of a safetensors file NaN, and returns its tensor's name."""
    data = path.read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    header.pop("__metadata__", None)
    path.write_bytes(data[:-2] + b"\xff\xff")
    return max(header, key=lambda name: header[name]["data_offsets"])


@pytest.mark.parametrize("file", ["toy-wm", "model.safetensors", VAE])
def test_nan_in_weights_is_named(file):
    if file == "toy-wm":
        model, file = Path("../toy"), "model.safetensors"
        shutil.copytree(ROOT / "tests/data/input/converted-v1", model)
    else:
        model = copy_waypoint()
    tensor = spoil(model / file)
    assert f"{tensor} holds NaN" in refused(f"--config {model}/config.yaml --frames 1")


def test_nan_in_a_pilot_is_named():
    shutil.copytree(ROOT / "tests/data/pilot", "../pilot")
    tensor = spoil(Path("../pilot/model.safetensors"))
    assert f"{tensor} holds NaN" in refused(f"{TINY} --pilot ../pilot/config.yaml --frames 1")


def test_nan_in_a_waypoint_frame_is_named():
    noise = np.zeros((3, 6, 12, 8), np.float32)
    noise[1, 0, 0, 0] = np.nan
    np.save("../noise.npy", noise)
    words = "--frames 12 --noise ../noise.npy -o a.mkv --config"
    assert "frame 4 has NaN" in run(words, WAYPOINT / "config.yaml", status=1).stderr
    assert os.listdir() == ["a.partial.mkv"]


def test_nan_in_a_job_is_named():
    np.save(
        "noise.npy", np.where(np.arange(3)[:, None, None, None] == 2, np.nan, np.ones((12, 12, 3)))
    )
    Path("j.yaml").write_text("jobs: [{output: a.npy, frames: 3, noise: noise.npy}]")
    assert "job 0 failed: frame 2 has NaN" in run(f"batch j.yaml {TINY}", status=1).stderr


@pytest.mark.parametrize("file", ["config.yaml", "model.safetensors", VAE])
def test_a_failed_download_is_recognised(file):
    path = copy_waypoint() / file
    failures = {
        "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
        "web page": b"\r\n<!doctype html>\n<html><title>404</title></html>",
        "is empty": b"",
    }
    if file != "config.yaml":
        failures["cut off"] = path.read_bytes()[:-1000]
    for cause, content in failures.items():
        path.write_bytes(content)
        message = refused("--config ../waypoint/config.yaml --frames 1")
        assert file in message and cause in message


@pytest.mark.parametrize("name", ["pong", "pong-pilot"])
def test_a_download_that_stopped_at_full_size_is_recognised(name):
    weights = Path(f"samples/models/{name}.safetensors")
    weights.parent.mkdir(parents=True)
    whole = (ROOT / weights).read_bytes()
    weights.write_bytes(whole[:100_001].ljust(len(whole), b"\0"))
    config = shutil.copytree(ROOT / "configs", "configs") + f"/{name}.yaml"
    option = "--config" if name == "pong" else "--config pong --pilot"
    lines = [
        command(f"{option} {config} --frames 1 --steps 1 -o a.npy"),
        [PROGRAM, "inspect", config],
        [PROGRAM, "inspect", weights],
    ]
    for line in lines:
        result = subprocess.run(line, capture_output=True, text=True, timeout=TIMEOUT, check=False)
        assert f"{weights.name}: seems cut off" in result.stderr


VIDEO_OPTIONS = {
    "avi": "-c:v mpeg4",
    "wmv": "-c:v mpeg4",
    "flv": "-c:v libx264",
    "ogv": "-c:v libvpx",
    "gif": "",
    "apng": "",
    "y4m": "-pix_fmt yuv420p",
}


def make_video(name, *options):
    source = "-v error -f lavfi -i testsrc=size=64x48:rate=10:duration=2"
    made = subprocess.run(
        ["ffmpeg", *source.split(), *options, name], capture_output=True, check=True
    )
    return made.stdout if name == "-" else Path(name).read_bytes()


@needs_ffmpeg
@pytest.mark.parametrize("kind", VIDEO_OPTIONS)
def test_a_cut_off_video_is_not_taken_for_a_short_one(kind):
    whole = make_video(f"a.{kind}", *VIDEO_OPTIONS[kind].split())
    words = f"{TINY} --frames 1 -o ../a.npy --fit stretch --prompt-fps 10 --prompt"
    run(words, f"a.{kind}")
    for percent in (43, 64, 91):
        Path("cut").write_bytes(whole[: len(whole) * percent // 100])
        assert "cut: is cut off" in refused(words, "cut")


@needs_ffmpeg
def test_a_video_with_a_loose_ending_is_whole():
    gif = make_video("a.gif")
    avi = make_video("a.avi", "-c:v", "mpeg4")
    piped = [make_video("-", "-c:v", "mpeg4", "-f", kind) for kind in ("avi", "asf")]
    alike = {"a.gif": [gif[:-1], gif + b"\r\n"], "a.avi": [avi + bytes(512), *piped]}
    for clean, others in alike.items():
        expected = render(f"--frames 1 --prompt {clean}")
        for content in others:
            Path("loose").write_bytes(content)
            assert np.array_equal(render("--frames 1 --prompt loose"), expected)


@pytest.mark.parametrize("name", NAMES)
def test_a_path_is_a_plain_name(name):
    """As a folder and as a file, written and then read."""

    def twice(stem):
        outputs = [f"--output={stem}.{kind}" for kind in ("mkv", "npy")]
        sides = [f"--save-state={stem}.state", f"--save-actions={stem}.csv"]
        run(f"{TINY} --frames 2 --scale 1 --actions 2,3", *outputs, *sides)
        inputs = {"prompt": "mkv", "noise": "npy", "resume": "state", "actions": "csv"}
        words = [f"--{option}={stem}.{kind}" for option, kind in inputs.items()]
        model = [f"--config=../{stem}/config.yaml", f"--weights=../{stem}/model.pt"]
        shutil.copytree("../model", f"../{stem}")
        Path(stem).mkdir()
        run("--frames 2 --scale 1", *model, *words, f"--output={stem}/%d.png")
        files = {key.replace(stem, "", 1): value for key, value in contents().items()}
        shutil.rmtree(stem)
        for path in Path().iterdir():
            path.unlink()
        return files

    files = twice(name)
    assert sorted(files) == [".csv", ".mkv", ".npy", ".state", "/0.png", "/1.png"]
    assert files == twice("plain")


def test_a_percent_sign_is_a_pattern_only_in_the_name_of_a_png_output():
    run(f"{TINY} --frames 1 -o my%20dog.png -o 5%%d.png")
    run(f"{TINY} --frames 2 -o my%20dog_%02d.png")
    assert sorted(os.listdir()) == ["5%d.png", "my%20dog.png", "my%20dog_00.png", "my%20dog_01.png"]
    run(f"{TINY} --frames 1 --prompt 5%d.png")
    assert "no such file" in refused(f"{TINY} --frames 1 --prompt my%20dog_%02d.png")


def earlier_files(words):
    """Runs one of the commands into out/, and returns the words for a larger run of it."""
    Path("out").mkdir()
    Path("j.yaml").write_text("jobs: [{output: [out/a.npy, out/a.mkv], save-state: out/a.state}]")
    if words == "convert":
        small = ROOT / "tests/data/input/converted-v1/config.yaml"
        subprocess.run(command("convert -o out --config", small), check=True)
        return command(f"convert {TINY} -o out")
    run(f"{words} {TINY} --scale 1 --frames 1")
    return command(f"{words} {TINY} --scale 1 --frames 500")


COMMANDS = ["-o out/a.npy --save-state out/a.state", "batch j.yaml", "convert"]


@pytest.mark.parametrize("words", COMMANDS)
def test_a_file_size_limit_loses_no_earlier_file(words):
    again = earlier_files(words)
    before = contents("out")
    limit = limited(resource.RLIMIT_FSIZE, 20_000)
    result = subprocess.run(again, capture_output=True, timeout=TIMEOUT, check=False, **limit)
    assert result.returncode == 1 and b"cannot write: File too large" in result.stderr
    assert contents("out") == before


@pytest.mark.parametrize("free_bytes", [0, 20_000])
@pytest.mark.parametrize("words", [*COMMANDS, "-o out/a%d.png", "-o out/a.mp4"])
@cpu_only("a GPU machine may lack user namespaces")
def test_a_full_disk_loses_no_earlier_file(words, free_bytes):
    """out/ moves to a small file system of its own for the run, and is copied to after/."""
    mount = "mv out before && mkdir out && mount -t tmpfs -o size=256k none out"
    again = earlier_files(words)
    if not shutil.which("unshare") or subprocess.call(["unshare", "-rm", "true"]) != 0:
        pytest.skip("needs user namespaces")
    script = f"""{mount} || exit 77
        cp -a before/. out; cat /dev/zero >out/filler 2>/dev/null
        truncate -s -{free_bytes} out/filler
        {shlex.join(map(str, again))}; status=$?
        rm out/filler; cp -a out after; exit $status"""
    result = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script], capture_output=True, timeout=TIMEOUT, check=False
    )
    if result.returncode == 77:
        pytest.skip("cannot mount a small file system")
    assert result.returncode == 1 and b"No space left on device" in result.stderr, result.stderr
    assert {k: v for k, v in contents("after").items() if ".partial." not in k} == contents(
        "before"
    )


@pytest.mark.parametrize("words", COMMANDS)
def test_a_closed_pipe_fails_the_summary_but_not_the_files(words):
    again = earlier_files(words)
    before = contents("out")
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [*again, "--json"], stdout=writer, stderr=subprocess.PIPE, timeout=TIMEOUT, check=False
    )
    os.close(writer)
    assert result.returncode == 1 and b"standard output: cannot write: Broken pipe" in result.stderr
    assert contents("out").keys() == before.keys() and contents("out") != before


@pytest.mark.parametrize("stream", [1, 2])
def test_an_output_never_takes_the_place_of_a_closed_stream(stream):
    words = f"{TINY} --frames 1000000000 -o a.npy"
    with running(
        words, lambda: is_writing("a.npy"), preexec_fn=lambda: os.close(stream)
    ) as process:
        assert os.readlink(f"/proc/{process.pid}/fd/{stream}") == "/dev/null"


@pytest.mark.parametrize("words", ["--frames 1", "batch j.yaml", "convert -o out"])
def test_a_signal_while_loading_is_reported(words):
    Path("j.yaml").write_text("jobs: [{output: a.npy, frames: 1}]")
    os.mkfifo("config")
    again = command(f"{words} --config config")
    with subprocess.Popen(again, stderr=subprocess.PIPE) as process, Path("config").open("w"):
        process.send_signal(signal.SIGINT)  # it has opened the pipe, and waits for text
        assert process.wait(TIMEOUT) == 130
        assert process.stderr.read() == b"worldgen: interrupted\n"
    assert sorted(os.listdir()) == ["config", "j.yaml"]


# convert opens the first to try the folder, before any long work, and the second only to write.
@pytest.mark.parametrize("name", ["model.safetensors", "config.yaml"])
@cpu_only("convert uses no GPU")
def test_a_signal_during_convert_leaves_the_earlier_conversion(name):
    """A lease holds the program where it opens a hidden file, until the signal is sent."""
    earlier_files("convert")
    before = contents()
    hidden = Path(f"out/.{name}.worldgen-tmp")
    hidden.touch()
    with hidden.open() as leased:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would end pytest
        try:
            fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            pytest.skip("needs file leases")
        with running(
            "convert -o out",
            lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) == fcntl.F_UNLCK,
        ) as process:
            process.send_signal(signal.SIGINT)
            leased.close()
            assert process.wait(TIMEOUT) == 130
            assert process.stderr.read() == b"worldgen: interrupted; nothing was replaced\n"
    assert contents() == before
