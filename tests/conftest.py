import pytest

from mgtl_tf import runtime

runtime.tune_process()

from tests import helpers  # noqa: E402


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A finished run on a small table that has every kind of column."""
    return helpers.train_shop(tmp_path_factory.mktemp("shop") / "run")
