import pytest

pytest.register_assert_rewrite("models")
from models import on_cpu  # noqa: E402


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def engine():
    return on_cpu("toy-wm")
