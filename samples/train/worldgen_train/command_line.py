"""What the commands share: options, the exit on bad input, and running worldgen."""

import argparse
import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def add_worldgen_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--worldgen", default="build/worldgen", help="default %(default)s")
    parser.add_argument("--device", default="auto", help="worldgen's (default %(default)s)")


@contextmanager
def exit_on_bad_input(parser: argparse.ArgumentParser) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")


def run_worldgen(args: argparse.Namespace, *words: str) -> dict[str, Any]:
    """The summary of one run of `args.worldgen` on `args.device`."""
    command = [args.worldgen, *words, "--json", f"--device={args.device}"]
    result = subprocess.run(command, check=False, stdout=subprocess.PIPE)
    if result.returncode:
        raise ValueError(f"{args.worldgen} ended with status {result.returncode}")
    summary: dict[str, Any] = json.loads(result.stdout)
    return summary
