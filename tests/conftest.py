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


@pytest.fixture(scope="session")
def blended(tmp_path_factory):
    """A finished run of the ensemble, with a large id beside `shop`'s columns."""
    folder = tmp_path_factory.mktemp("blended")
    helpers.with_users(helpers.shop_rows(800, 1)).to_parquet(folder / "target.parquet")
    return helpers.train_shop(
        folder / "run",
        source=helpers.with_users(helpers.shop_rows(2000, 0)),
        target=folder / "target.parquet",
        gin_params=helpers.QUICK_ENSEMBLE,
    )
