"""The packages, and both ways into the library. `tests/run.sh package` runs these."""

import json
import re
import shutil
from pathlib import Path

import pytest
from installation import (
    BUILD,
    MODULE,
    ROOT,
    build_sample,
    call,
    check_program,
    check_sample,
    commands,
)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    return folder


def check_find_package(prefix):
    source, build = prefix / "share/worldgen/samples/library", Path("sample").resolve()
    sample = build_sample(source, build, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert f"=> {prefix}/" in call("ldd", sample).stdout
    check_sample(sample)
    return sample


def test_find_package_finds_a_moved_installation(prefix):
    copy = Path(shutil.copytree(prefix, Path("copy").resolve(), symlinks=True))
    sample = check_find_package(copy)
    if (BUILD / MODULE).exists():
        assert "CUDA module" not in call(sample, "cuda", status=None).stderr
        shutil.rmtree(next(copy.rglob(MODULE)).parent)
    assert "no CUDA module" in call(sample, "cuda", status=1).stderr
    shutil.rmtree(copy / "share")
    assert "were not found" in call(sample, status=1).stderr


def test_the_tarball(packages):
    (tarball,) = packages.glob("*.tar.gz")
    call("tar", "xf", tarball)
    prefix = Path(tarball.name.removesuffix(".tar.gz")).resolve()
    check_program(prefix, frames=60)
    check_find_package(prefix)


def test_the_deb(packages):
    """tests/package/bare.sh also installs one with apt."""
    (deb,) = packages.glob("*.deb")
    depends = call("dpkg-deb", "--field", deb, "Depends").stdout
    assert "libavcodec" in depends and not re.search("cuda|cudnn|nvidia|-dev", depends)
    for line in call("dpkg-deb", "--contents", deb).stdout.splitlines():
        assert re.match(r"(drwxr-xr-x|-rwxr-xr-x|-rw-r--r--|lrwxrwxrwx) root/root .* \./usr/", line)
    call("dpkg-deb", "--extract", deb, ".")
    prefix = Path("usr").resolve()
    check_program(prefix, frames=60)
    assert bool(list(prefix.rglob(MODULE))) == (BUILD / MODULE).exists()
    assert "GPL" in (prefix / "share/doc/worldgen/copyright").read_text()
    assert (prefix / "share/zsh/vendor-completions/_worldgen").exists()
    assert "--frames" in call("man", "-M", prefix / "share/man", "worldgen").stdout


def test_the_man_page_is_well_formed(prefix):
    assert call("man", "--warnings=w", "-l", prefix / "share/man/man1/worldgen.1").stderr == ""


def complete_in_fish(prefix, line):
    script = "set -p PATH $argv[1]/bin; source $argv[2]; complete -C $argv[3]"
    file = prefix / "share/fish/vendor_completions.d/worldgen.fish"
    result = call("fish", "--no-config", "-c", script, prefix, file, f"worldgen {line}")
    return {line.split("\t")[0] for line in result.stdout.splitlines()}


def complete_in_zsh(prefix, line):
    """Types the line at a real prompt, with a key that inserts every match."""
    Path("setup.zsh").write_text(f"""
        path=('{prefix}/bin' $path); fpath=('{prefix}/share/zsh/site-functions' $fpath)
        autoload -U compinit; compinit -u -D
        zle -C every complete-word _generic; bindkey '^E' every
        zstyle ':completion:every:*' completer _all_matches _complete
        zstyle ':completion:every:*' insert true
        finish() {{ print -r -- $BUFFER >line; exit }}; zle -N finish; bindkey '^F' finish""")
    script = r"""zmodload zsh/zpty; zpty shell zsh -fi; zpty -w shell '. ./setup.zsh'
        zpty -wn shell "worldgen $1"$'\C-e\C-f'; zpty -r shell >/dev/null; cat line"""
    words = call("zsh", "-fc", script, "zsh", line, timeout=120).stdout.split()
    return {word.removesuffix("=") for word in words[len(line.split(" ")) :]}


@pytest.mark.parametrize("complete", [complete_in_fish, complete_in_zsh])
def test_other_shells_complete(prefix, complete):
    for name, flags in commands().items():
        assert complete(prefix, f"{name} -".lstrip()) == flags
    Path("rules.yaml").touch()
    assert complete(prefix, "b") == {"batch", "bench"}
    assert complete(prefix, "batch r") == {"rules.yaml"}
    assert complete(prefix, "play --config r") == {"room", "rules.yaml"}
    assert complete(prefix, "--device c") == {"cpu", "cuda"}


def test_fetch_content_builds_the_last_commit_and_leaves_its_parent_alone():
    # Always in one place, so that a compiler cache can help.
    build = ROOT / "build-fetched"
    shutil.rmtree(build, ignore_errors=True)
    api = build / ".cmake/api/v1"
    (api / "query").mkdir(parents=True)
    (api / "query/codemodel-v2").touch()
    commit = call("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
    options = [f"-DWORLDGEN_URL={ROOT.as_uri()}", f"-DWORLDGEN_TAG={commit}", "-DWORLDGEN_CUDA=OFF"]
    check_sample(build_sample(ROOT / "samples/library", build, *options))

    targets = [json.loads(path.read_text()) for path in (api / "reply").glob("target-*.json")]
    (parent,) = (target for target in targets if target["type"] == "EXECUTABLE")
    (compiled,) = parent["compileGroups"]
    assert parent["name"] == "step_world" and not compiled.get("defines")
    assert all(
        re.match("-std=.*17", f["fragment"]) for f in compiled.get("compileCommandFragments", [])
    )
    assert [Path(include["path"]).name for include in compiled["includes"]] == ["include"]
    kernels = next(target for target in targets if target["name"] == "worldgen_cpu")
    assert "-O3" in json.dumps(kernels["compileGroups"])
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (build / "CMakeCache.txt").read_text()
    for name in ("CTestTestfile.cmake", "CPackConfig.cmake", "compile_commands.json"):
        assert not list(build.rglob(name))
    call("cmake", "--install", build, "--prefix", Path("installed").resolve())
    assert not Path("installed").exists()
