"""Reads a BERT-family model in Hugging Face's format. It opens no pickle and runs no code of the
model's."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from mgtl_tf.data.features.wordpiece import CONTINUED, FIRST, SEPARATOR, UNKNOWN, WordPiece
from mgtl_tf.data.io.hub import download
from mgtl_tf.errors import UserError
from mgtl_tf.models.bert import Bert

FILES = CONFIG, TOKENIZER, WEIGHTS = "config.json", "tokenizer.json", "model.safetensors"
ADVICE = f"To use a local model, pass --pretrained=FOLDER, which has {', '.join(FILES)}."


class Architecture(NamedTuple):
    """What one family's files call things."""

    sizes: Mapping[str, str]  # by `Bert`'s arguments
    activation: str
    blocks: str
    layers: str  # of a block: queries, keys, values, then the rest in `Block`'s order


ARCHITECTURES = {
    "bert": Architecture(
        {
            "width": "hidden_size",
            "depth": "num_hidden_layers",
            "heads": "num_attention_heads",
            "inner": "intermediate_size",
            "segments": "type_vocab_size",
            "epsilon": "layer_norm_eps",
            "dropout": "hidden_dropout_prob",
        },
        "hidden_act",
        "encoder.layer",
        "attention.self.query attention.self.key attention.self.value attention.output.dense "
        "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm",
    ),
    "distilbert": Architecture(
        {
            "width": "dim",
            "depth": "n_layers",
            "heads": "n_heads",
            "inner": "hidden_dim",
            "dropout": "dropout",
        },
        "activation",
        "transformer.layer",
        "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm ffn.lin1 "
        "ffn.lin2 output_layer_norm",
    ),
}
COMMON_SIZES = {"pieces": "vocab_size", "positions": "max_position_embeddings"}


def model_files(model: str | Path) -> dict[str, Path]:
    """The `FILES` in a folder, or those of a name on Hugging Face. A model that cannot be used is
    refused before its weights are downloaded."""
    folder, files = Path(model).expanduser(), {}
    if not folder.is_dir() and not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", str(model)):
        raise UserError(f"There is no folder {model}. {ADVICE}")
    for name in FILES:
        files[name] = folder / name if folder.is_dir() else download(str(model), name, ADVICE)
        if not files[name].is_file():
            raise UserError(f"There is no {name} in {model}. {ADVICE}")
        if name == CONFIG:
            with _explained(model):
                _architecture(json.loads(files[name].read_bytes()), model)
    return files


def load_bert(model: str | Path) -> tuple[Bert, WordPiece]:
    """By its name on Hugging Face, or from a folder."""
    files = model_files(model)
    with _explained(model):
        config = json.loads(files[CONFIG].read_bytes())
        architecture = _architecture(config, model)
        tokenizer = _tokenizer(json.loads(files[TOKENIZER].read_bytes()), model)
        keys = COMMON_SIZES | dict(architecture.sizes)
        sizes: Any = {"segments": 0} | {name: config[k] for name, k in keys.items() if k in config}
        bert, prefix = Bert(**sizes), f"{config['model_type']}."
        # The first BERT models called a norm's weight and bias gamma and beta.
        stored = {
            name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): value
            for name, value in load_file(files[WEIGHTS]).items()
        }
        for variable, value in _weights(bert, architecture, stored):
            variable.assign(value.astype(np.float32))
    return bert, tokenizer


@contextmanager
def _explained(model: str | Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"The model {model} lacks {error}.") from None
    except (OSError, ValueError, TypeError, SafetensorError) as error:
        raise UserError(f"Cannot load the model {model}: {error}") from None


def _architecture(config: Mapping[str, Any], model: str | Path) -> Architecture:
    kind = config["model_type"]
    if architecture := ARCHITECTURES.get(kind):
        activation = config.get(architecture.activation, "gelu")
        positions = config.get("position_embedding_type", "absolute")
        if (activation, positions) == ("gelu", "absolute"):
            return architecture
        kind = f"{kind} with {activation} and {positions} positions"
    raise UserError(
        f"The model {model} is {kind}. Only the usual BERT and DistilBERT can be loaded, which "
        "includes MiniLM and e5."
    )


def _tokenizer(stored: Mapping[str, Any], name: str | Path) -> WordPiece:
    model, rules = stored["model"], stored["normalizer"] or {}
    form = rules.get("type"), model.get("unk_token"), model.get("continuing_subword_prefix")
    if form != ("BertNormalizer", UNKNOWN, CONTINUED):
        raise UserError(
            f"The tokenizer of {name} is {model.get('type')} after {rules.get('type')}. Only "
            "BERT's WordPiece can be loaded."
        )
    pieces = sorted(model["vocab"], key=model["vocab"].get)
    if missing := {FIRST, SEPARATOR, UNKNOWN}.difference(pieces):
        raise KeyError(min(missing))
    strips = rules["lowercase"] if rules["strip_accents"] is None else rules["strip_accents"]
    return WordPiece(pieces, rules["lowercase"], strips, rules["handle_chinese_chars"])


def _weights(
    model: Bert, architecture: Architecture, stored: Mapping[str, np.ndarray]
) -> Iterator[tuple[keras.Variable, np.ndarray]]:
    def joined(layer: keras.Layer, *names: str) -> Iterator[tuple[keras.Variable, np.ndarray]]:
        for variable, part in zip(layer.weights, ("weight", "bias"), strict=True):
            yield variable, np.concatenate([stored[f"{name}.{part}"] for name in names]).T

    yield model.table, stored["embeddings.word_embeddings.weight"]
    yield model.positions, stored["embeddings.position_embeddings.weight"]
    if model.segments is not None:
        yield model.segments, stored["embeddings.token_type_embeddings.weight"]
    yield from joined(model.norm, "embeddings.LayerNorm")
    for number, block in enumerate(model.blocks):
        names = [f"{architecture.blocks}.{number}.{name}" for name in architecture.layers.split()]
        yield from joined(block.projections, *names[:3])
        rest = (
            block.attended,
            block.attended_norm,
            block.widened,
            block.narrowed,
            block.narrowed_norm,
        )
        for layer, name in zip(rest, names[3:], strict=True):
            yield from joined(layer, name)
