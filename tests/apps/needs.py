"""What some tests need besides the program. Without it they fail, unless WORLDGEN_WAIVE names it.

WORLDGEN_WAIVE is a list with commas, such as `browser,ffmpeg`. A waived test is skipped only where
its need is really missing.
"""

import os
from importlib.util import find_spec
from shutil import which

import pytest

NEEDS = {
    "browser": (
        "Chromium, chromedriver and Selenium",
        which("chromedriver") and find_spec("selenium"),
    ),
    "ffmpeg": ("the ffmpeg and ffprobe programs", which("ffmpeg") and which("ffprobe")),
    "nginx": ("nginx", which("nginx") or which("/usr/sbin/nginx")),
    "websocket": ("the Python package websocket-client", find_spec("websocket")),
}


def require(name):
    description, is_present = NEEDS[name]
    if is_present:
        return
    if name in os.environ.get("WORLDGEN_WAIVE", "").split(","):
        pytest.skip(f"waived: {name}, in {os.environ['PYTEST_CURRENT_TEST']}")
    message = f"This test needs {description}. To go without, set WORLDGEN_WAIVE={name}."
    pytest.fail(message, pytrace=False)


@pytest.fixture
def ffmpeg():
    require("ffmpeg")
