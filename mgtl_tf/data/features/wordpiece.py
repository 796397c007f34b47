"""BERT's tokenizer in core TensorFlow ops, so that a stock server can take raw sentences."""

import sys
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import batched, chain

import numpy as np
import tensorflow as tf
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from mgtl_tf.data.schema.spelling import on_strings, rewritten, substituted, table_of
from mgtl_tf.data.schema.strings import Strings

UNKNOWN, FIRST, SEPARATOR, CONTINUED = "[UNK]", "[CLS]", "[SEP]", "##"
LONGEST_WORD = 100  # characters; a longer one is unknown
LAST_LETTER = 0x2FFFF  # no character beyond it has a case or parts


@dataclass
class WordPiece:
    """Sentences → the ids of their pieces, which are places in `pieces`.

    A sentence is text throughout: `[SEP]` typed in one is three pieces, and not the separator.
    """

    pieces: Sequence[str] = field(repr=False)
    lower_case: bool = True
    strip_accents: bool = True
    split_chinese: bool = True

    def __call__(self, text: tf.Tensor) -> tf.RaggedTensor:
        words = Strings.of_lists(tf.strings.split(self._spaced(text)))
        pieces = tf.gather(self._split(words.distinct), words.places)
        splits = tf.gather(pieces.row_splits, words.splits)
        return tf.RaggedTensor.from_row_splits(pieces.values, splits, validate=False)

    @cached_property
    def traced(self) -> Callable[[tf.Tensor], tf.RaggedTensor]:
        """The same, traced once for all columns."""
        return on_strings(lambda text: self(text))

    @cached_property
    def ids(self) -> tf.lookup.StaticHashTable:
        return table_of({piece: np.int32(at) for at, piece in enumerate(self.pieces)}, -1)

    @cached_property
    def spellings(self) -> tf.lookup.StaticHashTable:
        """Of the characters that change. Core TensorFlow has no Unicode normalisation."""

        def spelt(text: str) -> str:
            text = unicodedata.normalize("NFD", text) if self.strip_accents else text
            return text.lower() if self.lower_case else text

        forms = {one: spelt(one) for one in map(chr, range(LAST_LETTER))}
        # "a" is there because a table may not be empty.
        return table_of({"a": "a"} | {k: v for k, v in forms.items() if v != k}, "")

    def _spaced(self, text: tf.Tensor) -> tf.Tensor:
        """In the vocabulary's spelling, with a space between any two words or marks."""
        text = substituted(tf.strings.unicode_transcode(text, "UTF-8", "UTF-8"), self.spellings)
        text = tf.strings.lower(text) if self.lower_case else text
        return rewritten(text, _spacing_rules(self.strip_accents, self.split_chinese))

    def _split(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Each word's pieces. All words take their next piece at once, the longest that fits."""
        sizes = np.arange(1, 1 + max(len(piece.encode()) for piece in self.pieces), dtype=np.int32)

        def take(rest: tf.Tensor, owners: tf.Tensor, found: tf.Tensor, prefix: tf.Tensor) -> tuple:
            shape = [tf.size(rest), len(sizes)]
            starts = tf.strings.substr(
                rest[:, None], tf.zeros(shape, tf.int32), tf.broadcast_to(sizes, shape)
            )
            ids, length = self.ids.lookup(prefix + starts), tf.strings.length(rest)
            size = tf.reduce_max(tf.where((ids >= 0) & (sizes <= length[:, None]), sizes, 0), 1)
            piece = tf.gather(ids, tf.maximum(size - 1, 0), batch_dims=1)  # -1 if none fits
            found = tf.concat([found, tf.stack([owners, piece], 1)], 0)
            going = tf.where((size > 0) & (size < length))[:, 0]
            rest = tf.gather(tf.strings.substr(rest, size, length), going)
            return rest, tf.gather(owners, going), found, tf.constant(CONTINUED)

        # Most words are a piece themselves, which one lookup finds.
        whole, every = self.ids.lookup(words), tf.range(tf.size(words))
        is_long = tf.strings.length(words, "UTF8_CHAR") > LONGEST_WORD
        is_done = (whole >= 0) | is_long
        found = tf.stack([every, whole], 1)[is_done]
        found = tf.while_loop(
            lambda rest, *_: tf.size(rest) > 0,
            take,
            (words[~is_done], every[~is_done], found, tf.constant("")),
        )[2]
        by_word = tf.ragged.stack_dynamic_partitions(found[:, 1], found[:, 0], tf.size(words))
        # A word with a part that no piece covers is unknown as a whole.
        is_known = tf.reduce_min(by_word, 1) >= 0
        unknown = tf.fill([tf.size(words), 1], self.pieces.index(UNKNOWN))
        choices = tf.concat(
            [
                by_word,
                tf.RaggedTensor.from_tensor(unknown, row_splits_dtype=by_word.row_splits.dtype),
            ],
            0,
        )
        return tf.gather(choices, tf.where(is_known, every, every + tf.size(words)))


@cache
def _spacing_rules(strip_accents: bool, split_chinese: bool) -> list[tuple[str, str]]:
    """Which characters are dropped, are spaces, or stand alone. `tokenizers` goes by an older
    Unicode than Python and RE2 do, so it is asked about each."""
    probe = Tokenizer(models.WordPiece({UNKNOWN: 0, "a": 1, "aa": 2}, unk_token=UNKNOWN))
    probe.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=split_chinese, strip_accents=strip_accents, lowercase=False
    )
    probe.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    compiled, found = probe.compile(), defaultdict(list)
    for codes in batched(
        chain(range(0xD800), range(0xE000, sys.maxunicode + 1)), 1 << 16, strict=False
    ):
        encoded = compiled.encode_batch([f"a{chr(code)}a" for code in codes])
        for code, one in zip(codes, encoded, strict=True):
            found[tuple(one.ids)].append(code)

    def any_of(codes: list[int]) -> str:
        runs = np.split(codes, 1 + np.flatnonzero(np.diff(codes) > 1))
        return "[" + "".join(rf"\x{{{run[0]:x}}}-\x{{{run[-1]:x}}}" for run in runs) + "]"

    rewrites = {(2,): "", (1, 1): " ", (1, 0, 1): r" \0 "}
    return [(any_of(found[ids]), rewrite) for ids, rewrite in rewrites.items()]
