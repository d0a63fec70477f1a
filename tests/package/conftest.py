import pytest

pytest.register_assert_rewrite("installation")

from installation import BUILD, call  # noqa: E402


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installation that has been moved."""
    parent = tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", BUILD, "--prefix", parent / "first")
    return (parent / "first").rename(parent / "moved é")
