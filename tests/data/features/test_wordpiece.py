from functools import cache

import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mgtl_tf.data.features.wordpiece import WordPiece
from tests.pretrained import LETTERS, PIECES, reference_tokenizer

SENTENCES = st.text(st.sampled_from(LETTERS + "  ab") | st.characters(codec="utf-8"), max_size=30)


@cache
def tokenizers(lower_case):
    ours = WordPiece(PIECES, lower_case, strip_accents=lower_case)
    spec = tf.TensorSpec([None], tf.string)
    traced = tf.function(ours.__call__, input_signature=[spec], autograph=False)
    return traced, reference_tokenizer(lower_case).compile()


@pytest.mark.parametrize("lower_case", [True, False])
@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.lists(SENTENCES, max_size=8))
@example(["", " ", "abab abba", "a" * 100, "a" * 101, "é" * 100, "ΑΣ İ", "a\u07fdb a≠b", "a\x00b"])
def test_ids_are_those_of_tokenizers(lower_case, sentences):
    ours, theirs = tokenizers(lower_case)
    expected = [list(one.ids) for one in theirs.encode_batch(sentences)]
    assert ours(tf.constant(sentences, tf.string)).to_list() == expected


def test_a_typed_separator_stays_text_and_broken_bytes_are_dropped():
    found = tokenizers(True)[0](tf.constant([b"[SEP]", b"a\xffb"])).to_list()
    assert len(found[0]) == 3 and PIECES.index("[SEP]") not in found[0]
    assert found[1] == [PIECES.index("ab")]
