"""Sentence-pair matching on a pretrained encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mgtl_tf.bounds import Count, NonNegativeInt, Positive, Rate
from mgtl_tf.data.features.fields import Pieces
from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.features.vocabulary import Sample
from mgtl_tf.data.features.wordpiece import FIRST, SEPARATOR
from mgtl_tf.data.io.word_vectors import whitened
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.dataset import Data, Rules
from mgtl_tf.errors import UserError
from mgtl_tf.models.cross_encoder import CrossEncoder
from mgtl_tf.models.pretrained import load_bert, model_files
from mgtl_tf.models.transfer import Networks, Tuning
from mgtl_tf.runtime import seeded
from mgtl_tf.tasks.base import Task, usual_outputs
from mgtl_tf.tasks.text import Text

CHEAP_WIDTH = 64  # of the pieces' vectors in the game


@dataclass(frozen=True)
class Pretrained(Task):
    """A BERT-family encoder for sentence pairs. Cheap networks choose its source rows.

    Args:
        model: a name on Hugging Face, or a folder. `--pretrained` sets it.
        text: names the columns, bounds each sentence's pieces, and sizes the cheap networks.
        budget: how many source rows the encoder trains on.
        frozen: the share of its blocks, from the first on, that training leaves as they are.
        learning_rate: the encoder's greatest. It rises to that, and then falls to 0.
        batch: rows in one of the encoder's steps.
        epochs: how many passes it makes over the target.
        fewest_steps: it makes more passes over a small target, until it has taken this many steps,
            or half as many after the source.
    """

    model: str
    text: Text
    budget: NonNegativeInt
    frozen: Rate
    learning_rate: Positive
    batch: Count
    epochs: Positive
    fewest_steps: NonNegativeInt

    name = "pretrained"
    needs_every_column = True

    def __post_init__(self) -> None:
        if self.text.word_vectors:
            raise UserError("--word_vectors is for gin/text.gin. An encoder brings its own.")

    def files(self) -> dict[str, str]:
        return {f"encoder's {name}": str(path) for name, path in model_files(self.model).items()}

    def columns(self, inputs: Sequence[Drawn], rules: Rules) -> list[Column]:
        return [replace(column, verbatim=True) for column in self.text.columns(inputs, rules)]

    def fit_preprocessor(
        self, columns: Sequence[Column], sample: Sample, rules: Rules
    ) -> Preprocessor:
        with seeded(0):
            bert, tokenizer = load_bert(self.model)
        if self.text.max_tokens > (most := (bert.positions.shape[0] - 3) // 2):
            raise UserError(f"For {self.model}, Text.max_tokens can be at most {most}.")
        size = len(tokenizer.pieces)
        fields = [Pieces(column.name, size, self.text.max_tokens) for column in columns]
        vectors = _cheap_vectors(bert.table.numpy()[:size])
        return Preprocessor(columns, fields, True, vectors, tokenizer=tokenizer)

    def networks(self, data: Data) -> Networks:
        def cross_encoder() -> CrossEncoder:
            bert, tokenizer = load_bert(self.model)
            bert.freeze(int(self.frozen * len(bert.blocks)))
            first, separator = map(tokenizer.pieces.index, (FIRST, SEPARATOR))
            model = CrossEncoder(bert, first, separator, data.objective.outputs, data.domains)
            model.heads.start_from(usual_outputs(data))
            return model

        sizes = self.budget, self.learning_rate, self.batch, self.epochs, self.fewest_steps
        return replace(self.text.networks(data), tuning=Tuning(cross_encoder, *sizes))


def _cheap_vectors(table: np.ndarray) -> np.ndarray:
    """The main directions of the encoder's own, after a row for padding."""
    axes = np.linalg.eigh(np.cov(table.T))[1][:, -CHEAP_WIDTH:]
    vectors = np.pad((table - table.mean(0)) @ axes, [(1, 0), (0, 0)])
    return whitened(vectors, np.ones(len(vectors)))
