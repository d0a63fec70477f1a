"""Finds the worldgen package, which only recorded footage needs."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

BUILT = Path(__file__).resolve().parents[3] / "build/python"  # by samples/demo.sh


def worldgen_module(name: str = "") -> Any:
    """`name` is one of its modules, such as "media". An installed package comes first."""
    found = find_spec("worldgen")
    # A checkout in the working directory passes for a package without an origin.
    if found is None or found.origin is None:
        sys.modules.pop("worldgen", None)
        sys.path.append(str(BUILT))
    try:
        import_module("worldgen._native")
    except ImportError as error:
        raise ValueError(
            f"reading footage needs the worldgen package, built for this Python ({error}); "
            "run `pip install .` in the checkout, or samples/demo.sh with this python3 on the PATH"
        ) from error
    return import_module(f"worldgen.{name}".rstrip("."))
