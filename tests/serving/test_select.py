"""`select` as a cleaning tool, after a run on one log with a domain column."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mgtl_tf
from mgtl_tf import DataWarning, UserError
from mgtl_tf.serving import sampling
from tests.helpers import QUICK, clicks, prepared, python, quickly, with_partners


def make_log():
    parts = {"DE": clicks(700, 1), "FR": clicks(3000, 0), "NA": clicks(1500, 2)}
    parts |= {"<b>IT": clicks(1000, 3, invert=True), "LU": clicks(30, 4), "MT": clicks(30, 5)}
    return pd.concat([rows.assign(Country=name) for name, rows in parts.items()], ignore_index=True)


LOG = make_log()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    flags = {"domain": "country", "target_domain": "de", "gin_params": QUICK, "quiet": True}
    return mgtl_tf.train(LOG, **flags, run_dir=tmp_path_factory.mktemp("log") / "run")


def test_each_value_is_a_source_and_small_ones_are_pooled(run, capsys):
    metrics = run.metrics
    assert metrics["sources"] == ["FR", "NA", "<b>IT", "(other values of country)"]
    assert metrics["keep_rate_by_source"] == [1, 1, 0, 1]
    assert metrics["verdict_by_source"][::2] == ["helps", "harms"]
    (rule,) = metrics["rules"]
    assert (
        rule["text"] == "country is <b>IT: 18% of the rows; their labels run against the features"
    )
    assert "country is &lt;b&gt;IT: 18% of the rows" in run.report.read_text()
    mgtl_tf.train(LOG, domain="country", target_domain="de", gin_params=QUICK, run_dir=run.path)
    printed = capsys.readouterr().out
    assert rule["text"] in printed and "<b>IT: 0% kept; it harms" in printed


def test_the_domain_reaches_the_selector_and_not_the_model(run):
    assert np.array_equal(run.select(LOG).kept, LOG.Country != "<b>IT")
    assert run.select(LOG[:5].assign(Country="a new one")).kept.all()
    assert "country" not in (run.export_dir / "assets.extra/signature.json").read_text().lower()
    with pytest.raises(UserError, match="no column 'country'"):
        run.select(LOG.drop(columns="Country"))
    with pytest.raises(UserError, match="tells a row's source"):
        run.select(LOG, source_number=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"domain": "country", "target_domain": "ES"}, "has 'ES' in 'country'.* include 'DE'"),
        ({"domain": "contry", "target_domain": "DE"}, "no column 'contry'.*Country"),
        ({"target_domain": "DE"}, "needs --domain"),
        ({"domain": "country", "target_domain": "DE", "target": LOG}, "give no --target"),
        ({"domain": "country"}, "Give both"),
    ],
)
def test_a_mistake_in_the_domain_flags_is_named(flags, message):
    with pytest.raises(UserError, match=message):
        prepared(**{"source": LOG, "target": None} | flags)


@pytest.mark.parametrize("path", ["log.csv", "log.parquet"])
def test_a_column_that_is_empty_for_the_target_does_not_reach_the_model(path):
    is_source = LOG.Country != "DE"
    log = LOG.assign(partner=LOG.colour.where(is_source), fee=LOG.price.where(is_source))
    (log.to_csv if path == "log.csv" else log.to_parquet)(path, index=False)
    data, _ = prepared(source=path, target=None, domain="country", target_domain="DE")
    features = [column.name for column in data.preprocessor.columns]
    assert features == ["age", "colour", "price", "shop_id"]
    assert {field.column for field in data.context.fields} >= {"partner", "fee"}


def test_a_source_is_named_as_most_rows_spell_it():
    log = LOG.assign(Country=LOG.Country.mask(LOG.index.isin([700, 701]), " fr"))
    data, _ = prepared(source=log, target=None, domain="country", target_domain="DE")
    assert data.source_names[0] == "FR"


def test_a_warm_start_takes_a_log_with_other_sources(run):
    frozen, flags = ["Recipe.learning_rate=1e-9", "Recipe.max_steps=1"], {"domain": "country"}
    later = pd.concat([LOG[LOG.Country != "NA"], clicks(700, 9).assign(Country="DE")])
    again = quickly(
        "shared", frozen, source=later, target_domain="DE", **flags, warm_start=run.path
    )
    assert again.predict(LOG).probability.corr(run.predict(LOG).probability) > 0.99


def test_kept_only_gives_the_kept_rows_as_they_were(run):
    clean = LOG[LOG.Country != "<b>IT"]
    pd.testing.assert_frame_equal(run.select(LOG, kept_only=True), clean)
    LOG.assign(kept="mine").to_csv("log.csv", index=False)
    assert run.select("log.csv", "clean.csv", kept_only=True) == len(clean)
    written = pd.read_csv("clean.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(written, clean.assign(kept="mine").reset_index(drop=True))
    assert run.select(LOG[LOG.Country == "<b>IT"], "none.parquet", kept_only=True) == 0
    assert list(pd.read_parquet("none.parquet")) == list(LOG)


def test_a_threshold_given_at_select_takes_effect(run):
    scores = run.select(LOG).keep_probability
    threshold = float(scores.quantile(0.6))
    strict = mgtl_tf.load(run.path, gin_params=[f"Game.threshold={threshold!r}"])
    assert np.array_equal(strict.select(LOG).kept, scores > threshold)
    assert len(strict.select(LOG, kept_only=True)) == np.sum(scores > threshold) < 0.6 * len(LOG)
    with pytest.raises(UserError, match="threshold"):
        mgtl_tf.load(run.path, gin_params=["Game.threshold=2"])


@pytest.mark.parametrize("block_cells", [10**6, 1])
def test_a_share_has_that_size_and_the_kept_rows_label_rates(run, block_cells, monkeypatch):
    monkeypatch.setattr(sampling, "BLOCK_CELLS", block_cells)
    for number, part in enumerate(np.array_split(np.arange(len(LOG)), 3)):
        LOG.iloc[part].to_parquet(f"part{number}.parquet", index=False)
    sample, clean = run.select("part*.parquet", share=0.1), LOG[LOG.Country != "<b>IT"]
    assert (len(sample), list(sample)) == (626, list(LOG))
    assert "<b>IT" not in set(sample.Country) and not sample.duplicated().any()

    def error(rows):
        rates = [one.groupby("shop_id").label.mean() for one in (rows, clean)]
        return np.abs(rates[0] - rates[1]).mean()

    assert error(sample) < np.mean([error(clean.sample(626, random_state=n)) for n in range(9)]) / 2


def test_a_share_beyond_the_kept_rows_and_one_out_of_range(run):
    with pytest.warns(DataWarning, match="also has 374 others"):
        assert len(run.select(LOG, share=0.9)) == 5634
    with pytest.warns(DataWarning, match="has no more"):
        assert len(run.select(LOG, share=0.9, kept_only=True)) == 5260
    assert len(run.select(LOG.drop(columns="label"), share=0.5)) == 3130
    with pytest.raises(UserError, match=r"--share is 10\b"):
        run.select(LOG, share=10)


@pytest.mark.slow
def test_from_the_command_line_with_a_column_that_one_source_lacks():
    spoilt = with_partners(clicks(4000, 0)).assign(email=[f"{n}@x.org" for n in range(4000)])
    for name, rows in {"a": spoilt, "b": clicks(1000, 2), "target": clicks(800, 1)}.items():
        rows.to_csv(f"{name}.csv", index=False)

    def command(*arguments):
        finished = python("-m", "mgtl_tf.main", *arguments, "--run_dir=run")
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    flags = "--gin_file=gin/rec.gin", "--source=a.csv", "--source=b.csv", "--target=target.csv"
    assert "Dropped: Partner is " in command(*flags, *(f"--gin_param={p}" for p in QUICK))
    assert "email" not in Path("run/selectors/1/assets.extra/signature.json").read_text()
    assert json.loads(Path("run/metrics.json").read_text())["rules"][0]["columns"] == ["Partner"]
    command("select", "--input=a.csv", "--output=clean.csv", "--kept_only")
    assert set(pd.read_csv("clean.csv").Partner) == {"Catalog", "Direct", "Email"}
    assert "Wrote 200 rows" in command("select", "--input=b.csv", "--output=b2.csv", "--share=0.2")
