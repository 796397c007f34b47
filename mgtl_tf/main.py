"""Selective transfer learning from a large source to a small target.

python -m mgtl_tf.main --gin_file=gin/rec.gin [--source=… --target=… --label=… --run_dir=…]
python -m mgtl_tf.main --gin_file=gin/rec.gin --source=log.csv --domain=country --target_domain=DE
python -m mgtl_tf.main predict --run_dir=… --input=… --output=…
python -m mgtl_tf.main select  --run_dir=… --input=… --output=… [--kept_only] [--share=0.2]
python -m mgtl_tf.main evaluate --run_dir=… --input=… [--group=user_id] [--output=figures.json]
python -m mgtl_tf.main compare --gin_file=gin/rec.gin … --methods=mgtl,shared --seeds=5
python -m mgtl_tf.main check_gpu
"""

import errno
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from absl import app, flags

import mgtl_tf
from mgtl_tf import runtime
from mgtl_tf.errors import DataWarning, UserError

FLAGS = flags.FLAGS
flags.DEFINE_multi_string("gin_file", [], "A gin file; later ones win.")
flags.DEFINE_multi_string("gin_param", [], "One binding, such as Game.threshold=0.3.")
flags.DEFINE_multi_string("source", None, "A file, glob or folder; repeat for more domains.")
flags.DEFINE_string("target", None, "The target's rows.")
flags.DEFINE_string("validation", None, "Target rows for validation. Default: 10% of --target.")
flags.DEFINE_string("test", None, "Target rows for testing. Default: 10% of --target.")
flags.DEFINE_string("domain", None, "A column of --source. Each of its values is a source.")
flags.DEFINE_string("target_domain", None, "The value of that column whose rows are the target.")
flags.DEFINE_string("label", None, "The label's column. Default: label.")
flags.DEFINE_string(
    "objective", None, "What the label is: binary (the default), classes or number."
)
flags.DEFINE_string(
    "word_vectors", None, "A GloVe or word2vec text file, or a zip. Default: GloVe 300d."
)
flags.DEFINE_string("pretrained", None, "An encoder's name on Hugging Face, or its folder.")
flags.DEFINE_string("run_dir", None, "The run's folder. Default: a new one under runs/.")
flags.DEFINE_string("warm_start", None, "An earlier run's folder, to start from its model.")
flags.DEFINE_integer("seed", None, "The random seed. Default: 0.")
flags.DEFINE_bool("refit", None, "After grading, train again on the held-out rows too.")
flags.DEFINE_string("input", None, "predict, select, evaluate: the rows to score.")
flags.DEFINE_string("output", None, "A .parquet or .csv file to write; for evaluate, a .json.")
flags.DEFINE_string("group", None, "evaluate: a column within whose values rows are ranked.")
flags.DEFINE_integer("k", 10, "evaluate: how many of a group's top rows count for NDCG.")
flags.DEFINE_integer("source_number", None, "select: which of several sources --input is from.")
flags.DEFINE_bool("kept_only", False, "select: write the kept rows alone, with no new column.")
flags.DEFINE_float("share", None, "select: write a sample of this share that trains well.")
flags.DEFINE_list("methods", "mgtl,target_only,shared,fine_tune", "compare: which methods.")
flags.DEFINE_integer("seeds", 3, "compare: how many seeds.", lower_bound=1)
flags.DEFINE_string("sweep", None, "compare: values to try, such as Game.threshold=0.3,0.5,0.7.")

# Matched as text, because TensorFlow and Arrow wrap these in exceptions of their own.
FULL_DISK = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
TABLE_FLAGS = ("source", "target", "validation", "test", "domain", "target_domain")
DATA_FLAGS = (*TABLE_FLAGS, "label", "objective", "word_vectors", "pretrained", "run_dir", "seed")
OWN_FLAGS = {
    "train": (*DATA_FLAGS, "warm_start", "refit"),
    "compare": (*DATA_FLAGS, "methods", "seeds", "sweep"),
    "predict": ("run_dir", "input", "output"),
    "select": ("run_dir", "input", "output", "source_number", "kept_only", "share"),
    "evaluate": ("run_dir", "input", "output", "group", "k"),
    "check_gpu": (),
}


def run_command(arguments: Sequence[str]) -> None:
    command, *extra = arguments or ["train"]
    if command not in OWN_FLAGS or extra:
        raise UserError(
            f"Unexpected argument {(extra or [command])[0]!r}. The commands are "
            f"{', '.join(OWN_FLAGS)}; put globs in quotes."
        )
    for name in {name for names in OWN_FLAGS.values() for name in names}:
        if FLAGS[name].present and name not in OWN_FLAGS[command]:
            raise UserError(f"--{name} does not apply to {command}.")
        if FLAGS[name].present > 1 and name != "source":
            raise UserError(f"--{name} is given twice. For several files, use a glob or a folder.")
    given = {name: FLAGS[name].value for name in OWN_FLAGS[command]}
    if command in ("predict", "select") and not (FLAGS.run_dir and FLAGS.input and FLAGS.output):
        raise UserError(f"{command} needs --run_dir, --input and --output.")
    if command == "evaluate" and not (FLAGS.run_dir and FLAGS.input):
        raise UserError("evaluate needs --run_dir and --input.")
    with runtime.no_garbage_collection():
        runtime.tune_process()
    if command == "check_gpu":
        from mgtl_tf.resolve import resolve
        from mgtl_tf.runs.gpu_check import check_gpu

        check_gpu(resolve)
    elif "input" in given:
        score(command, given)
    else:
        getattr(mgtl_tf, command)(gin_files=FLAGS.gin_file, gin_params=FLAGS.gin_param, **given)


def score(command: str, given: dict[str, Any]) -> None:
    run = mgtl_tf.load(given.pop("run_dir"), FLAGS.gin_file, FLAGS.gin_param)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        result = getattr(run, command)(given.pop("input"), **given)
    for warning in caught:
        print(f"Warning: {warning.message}", file=sys.stderr)
    if command == "evaluate":
        from mgtl_tf.serving.evaluation import in_words

        print("\n".join(in_words(result)))
    else:
        print(f"Wrote {result:,} rows to {FLAGS.output}")


def run_politely(work: Callable[[], None]) -> None:
    """Ends with a message, not a traceback, when the cause lies outside the program."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A column's name must not end the run where the console cannot show it.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        work()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("\nStopped. The same command carries on from here.", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        if any(text in str(error) for text in FULL_DISK):
            sys.exit("Error: the disk is full. Make room, and the same command carries on.")
        if isinstance(error, OSError):
            sys.exit(f"Error: {error}")
        raise


if __name__ == "__main__":
    app.run(lambda argv: run_politely(lambda: run_command(argv[1:])))
