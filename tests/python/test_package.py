"""The version, the stubs, the docstrings and the dependencies."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import worldgen
from models import ROOT, TINY
from worldgen import _native


def test_there_is_one_version():
    project = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.M)[1]
    cmake = re.search(r"project\(worldgen VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    program = subprocess.check_output([sys.executable, "-m", "worldgen", "--version"], text=True)
    assert project == cmake == worldgen.__version__ and project in program.split()


def check_stubs(statements, owner):
    named = {s.name: s for s in statements if isinstance(s, ast.ClassDef | ast.FunctionDef)}
    named |= {s.target.id: s for s in statements if isinstance(s, ast.AnnAssign)}
    assert {n for n in named if n[0] != "_"} == {n for n in vars(owner) if n[0] != "_"}
    for name, stub in named.items():
        if isinstance(stub, ast.ClassDef):
            check_stubs(stub.body, getattr(owner, name))
        elif isinstance(stub, ast.FunctionDef):
            signature = getattr(owner, name).__nb_signature__[0][0]
            count = len(re.findall(r"\bself\b|\w+: ", signature))
            assert count == len(stub.args.posonlyargs + stub.args.args), signature


def test_the_stubs_match_the_native_module():
    check_stubs(
        ast.parse(Path(worldgen.__file__).with_name("_native.pyi").read_text()).body, _native
    )


def test_an_engine_has_the_attributes_that_it_declares(engine):
    assert {name for name in vars(engine) if name[0] != "_"} == set(worldgen.Engine.__annotations__)


def test_all_that_is_public_has_a_docstring():
    public = {name: getattr(worldgen, name) for name in worldgen.__all__ if name[0] != "_"}
    for owner in (worldgen.Engine, worldgen.World):
        public |= {name: value for name, value in vars(owner).items() if name[0] != "_"}
    del public["engine"]  # a slot
    assert [name for name, value in public.items() if not inspect.getdoc(value)] == []


def test_numpy_is_the_only_dependency():
    script = f"""if True:
        import sys
        sys.modules.update(gymnasium=None, torch=None, PIL=None)
        import worldgen
        print(worldgen.Engine({str(TINY["config"])!r}, device="cpu").world().step(1).shape)"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"(1, 12, 12, 3)\n"
