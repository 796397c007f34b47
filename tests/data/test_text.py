import gzip
import socket
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import downloader

from mgtl_tf import UserError
from mgtl_tf.data.io.word_vectors import read_vectors
from mgtl_tf.data.schema import spelling
from tests.helpers import pairs, prepared

TEXT = ("gin/text.gin",)


@pytest.mark.parametrize(
    ("sentence", "tokens"),
    [
        ("Don’t stop, it's 5!", "do n't stop , it 's 5 !"),
        ("ПРИВЕТ,\u00a0мир", "привет , мир"),
        ("我喜欢cats", "我 喜 欢 cats"),
        ("नमस्ते दुनिया", "नमस्ते दुनिया"),
        (" \t", ""),
    ],
)
def test_tokens(sentence, tokens):
    found = spelling.words(tf.constant([sentence])).items.numpy()
    assert [token.decode() for token in found] == tokens.split()


def test_long_sentences_are_cut_and_counted():
    source = pairs(100, 0)
    source.loc[:2, "premise"] = "w1 " * 5000
    source.loc[3, "hypothesis"] = ""
    data, _ = prepared(files=TEXT, source=source)
    assert "Cut 'premise' to its first 64 tokens in 3 rows." in data.notes


def test_vector_files():
    text = "5 2\nThe 9 9\n. . . 7 7\nthe 1 2\nParis 3 4\nrare 5 6\nrarer 7 8\n"
    Path("v.txt.gz").write_bytes(gzip.compress(text.encode()))
    vectors = read_vectors(Path("v.txt.gz"), {"rarer"}, commonest=5)
    assert {word: list(vector) for word, vector in vectors.items()} == {
        "the": [1, 2],
        "paris": [3, 4],
        "rarer": [7, 8],
    }
    Path("v.txt").write_text("a 1 2\nb 1\n")
    with pytest.raises(UserError, match="line 2"):
        read_vectors(Path("v.txt"), (), 10)


def test_of_a_zip_the_widest_vectors_are_read():
    with zipfile.ZipFile("glove.zip", "w") as zipped:
        zipped.writestr("glove.2d.txt", "the 1 2\n")
        zipped.writestr("glove.3d.txt", "the 3 4 5\n")
    assert read_vectors(Path("glove.zip"), (), 10)["the"].tolist() == [3, 4, 5]


def prepare_locally(name, data_dir, splits):
    """Writes rows under a real TFDS data set's own features, as a download would."""
    builder = tfds.builder(name, data_dir=data_dir)
    builder._split_generators = lambda _: {split: enumerate(rows) for split, rows in splits.items()}
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )


@pytest.fixture
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    return str(tmp_path / "tfds")


def test_the_default_text_data_comes_through_tfds_with_every_row(data_dir, monkeypatch):
    mnli = pairs(90, 0).assign(label=["entailment", "neutral", "contradiction"] * 30)
    prepare_locally("multi_nli", data_dir, {"train": mnli.to_dict("records")})
    files = Path("SciTailV1.1/tsv_format")
    files.mkdir(parents=True)
    for name, size in {"train": 60, "dev": 30, "test": 20}.items():
        rows = pairs(size, size)
        rows.loc[3, "premise"] = '"A quotation that never ends'
        lines = "".join("\t".join(row) + "\n" for row in rows.to_numpy())
        (files / f"scitail_1.0_{name}.tsv").write_text(lines)
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: Path())
    data, _ = prepared([f"Tfds.data_dir={data_dir!r}"], TEXT, source=None, target=None)
    assert [len(data.source), len(data.target), len(data.validation.ids)] == [60, 60, 30]
    assert data.test.label.sum() == (pairs(20, 20).label == "entails").sum()


def test_the_movielens_example_filters_one_data_set_into_two(data_dir):
    rng = np.random.default_rng(0)
    rows = [
        {
            **dict.fromkeys(["movie_title", "user_occupation_text", "user_zip_code"], "x"),
            **dict.fromkeys(["bucketized_user_age", "raw_user_age"], 25.0),
            "movie_id": str(n % 20),
            "user_id": str(n % 7),
            "movie_genres": ["Horror", "Drama"] if n % 3 == 0 else ["Comedy"],
            "user_rating": float(rng.integers(1, 6)),
            "timestamp": 900_000_000 + n,
            "user_gender": bool(n % 2),
            "user_occupation_label": 1,
        }
        for n in range(600)
    ]
    prepare_locally("movielens/100k-ratings", data_dir, {"train": rows})
    files = ("gin/rec.gin", "gin/datasets/movielens.gin")
    data, _ = prepared([f"Tfds.data_dir={data_dir!r}"], files, source=None, target=None)
    assert (len(data.source), len(data.target)) == (
        400,
        200 - len(data.validation.ids) - len(data.test.ids),
    )
    assert {c.name: c.kind for c in data.preprocessor.columns}["movie_genres"] == "list"


def test_a_failed_download_says_how_to_pass_files(data_dir, monkeypatch):
    def fail(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", fail)
    with pytest.raises(UserError, match="(?s)no route.*--source=FILE"):
        prepared([f"Tfds.data_dir={data_dir!r}"], TEXT, source=None, target=None)


@pytest.mark.slow
def test_a_stalled_download_ends(data_dir, monkeypatch):
    monkeypatch.setattr("mgtl_tf.data.io.tfds.TIMEOUT_SECONDS", 0.2)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:

        def download(*_, **__):
            url = f"http://127.0.0.1:{silent.getsockname()[1]}/rows.zip"
            with downloader._open_with_requests(url):
                pass

        monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", download)
        with pytest.raises(UserError, match="Cannot get 'multi_nli'.*Max retries"):
            prepared([f"Tfds.data_dir={data_dir!r}"], TEXT, source=None, target=None)


def test_the_publishers_layouts_load_through_their_gin_files():
    header = "gold_label\tsentence1\tsentence2\tlabel1\tlabel2\n"
    Path("mnli.txt").write_text(header + 'neutral\t"w1 w2\tw3\tx\t\nentailment\tw1\tw1"\tx')
    rows = pairs(200, 0).assign(premise=lambda rows: '"' + rows.premise)
    Path("scitail.tsv").write_text("".join("\t".join(row) + "\n" for row in rows.values))
    files = (*TEXT, "gin/datasets/mnli_files.gin", "gin/datasets/scitail_files.gin")
    data, _ = prepared(files=files, source="mnli.txt", target="scitail.tsv")
    assert (len(data.source), sum(map(len, (data.target, data.validation.ids, data.test.ids)))) == (
        2,
        200,
    )
