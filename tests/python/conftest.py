import pytest

pytest.register_assert_rewrite("models")

import worldgen  # noqa: E402
from models import CPU, TINY  # noqa: E402


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def engine():
    return worldgen.Engine(**TINY, **CPU)
