"""One spelling per category and per word, in core TensorFlow ops, so that a server has it too."""

import functools
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from mgtl_tf.data.schema.cells import any_of
from mgtl_tf.data.schema.strings import Strings

TRUE, FALSE = ("true", "yes", "t", "y", "1"), ("false", "no", "f", "n", "0")
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
Rules = Iterable[tuple[str, str]]


def on_strings(function: Callable) -> Callable:
    """Traces a function of a vector of strings once, however many columns use it."""
    spec = tf.TensorSpec([None], tf.string)
    return tf.function(function, input_signature=[spec], autograph=False)


def rewritten(text: tf.Tensor, rules: Rules) -> tf.Tensor:
    for pattern, rewrite in rules:
        text = tf.strings.regex_replace(text, pattern, rewrite)
    return text


def changed_where(needed: tf.Tensor, change: Callable, text: tf.Tensor) -> tf.Tensor:
    """Applies `change` to the chosen cells alone, and skips it if there are none."""
    places = tf.where(needed)
    return tf.cond(
        tf.size(places) > 0,
        lambda: tf.tensor_scatter_nd_update(text, places, change(tf.gather_nd(text, places))),
        lambda: text,
    )


def table_of(values: Mapping[str, Any], default: Any) -> tf.lookup.StaticHashTable:
    with tf.init_scope():
        pairs = tf.lookup.KeyValueTensorInitializer(list(values), list(values.values()))
        return tf.lookup.StaticHashTable(pairs, default)


def substituted(text: tf.Tensor, forms: tf.lookup.StaticHashTable) -> tf.Tensor:
    """With each character's form in its place, unless that is "". Cells in ASCII stay."""

    def substitute(cells: tf.Tensor) -> tf.Tensor:
        characters = tf.strings.unicode_split(cells, "UTF-8")
        found = forms.lookup(characters.values)
        found = tf.where(found == "", characters.values, found)
        return tf.strings.unsorted_segment_join(found, characters.value_rowids(), tf.size(cells))

    return changed_where(~tf.strings.regex_full_match(text, r"[\x00-\x7f]*"), substitute, text)


@functools.cache
def decompositions() -> tf.lookup.StaticHashTable:
    """Core TensorFlow has no Unicode normalisation, so an export carries this table."""
    characters = map(chr, itertools.chain(range(0xA0, 0xD800), range(0xE000, 0x1FC00)))
    forms = {one: unicodedata.normalize("NFKD", one) for one in characters}
    forms = {one: form for one, form in forms.items() if form != one}
    forms |= {"’": "'", "‘": "'", "–": "-", "−": "-", "\u200b": " ", "\ufeff": " "}
    return table_of(forms, "")


@on_strings
def decomposed(text: tf.Tensor) -> tf.Tensor:
    """Unicode's NFKD: an accent is a character of its own, and full-width letters are plain."""
    return substituted(text, decompositions())


def tidied(text: tf.Tensor) -> tf.Tensor:
    """Decomposed, with plain single spaces and none at the ends."""
    return tf.strings.strip(tf.strings.regex_replace(decomposed(text), r"[\p{Z}\x00]+", " "))


@functools.cache
def category_spelling(fold_case: bool, missing: tuple[str, ...], boolean: bool) -> Callable:
    """`42.0` becomes `42`, and what is `missing` becomes ""."""
    rules = [(r"^(-?\d+)\.0+$", r"\1"), (any_of(missing), "")]
    rules += [(r"([\pL\pM])\.$", r"\1")] * fold_case  # a full stop after a word
    rules += [(any_of(TRUE), TRUE[0]), (any_of(FALSE), FALSE[0])] * boolean

    def mend(values: tf.Tensor) -> tf.Tensor:
        values = tidied(values)
        return rewritten(tf.strings.lower(values, "utf-8") if fold_case else values, rules)

    @on_strings
    def spell(values: tf.Tensor) -> tf.Tensor:
        # Most ids need no mending, which one match can tell in a fraction of the time.
        letters = "a-z" if fold_case else "a-zA-Z"
        plain = rf"[{letters}\d_-]*[1-9][{letters}\d_-]*"
        is_short = tf.strings.length(values) < 3  # as `0`, `1` and `-1` are, which may mean more
        return changed_where(is_short | ~tf.strings.regex_full_match(values, plain), mend, values)

    return spell


@on_strings
def words(text: tf.Tensor) -> Strings:
    """Lower-case words and marks, as GloVe has them; characters in unspaced scripts."""
    rules = (
        ("’", "'"),
        (r"[\p{Z}\p{Cc}]", " "),
        (rf"[{UNSPACED}][\x{{3099}}\x{{309a}}]?|[^\p{{L}}\p{{N}}\p{{M}} ]", r" \0 "),
        (r"n ' t\b", " n't"),
        (r" ' (s|re|ve|ll|d|m)\b", r" '\1"),
    )
    tokens = Strings.of_lists(tf.strings.split(rewritten(tf.strings.lower(text, "utf-8"), rules)))
    return tokens._replace(distinct=decomposed(tokens.distinct))


def fingerprints(text: tf.Tensor) -> tf.Tensor:
    """63 bits per string. A run stores these in place of its users' values."""
    return tf.strings.to_hash_bucket_fast(text, 2**63 - 1)
