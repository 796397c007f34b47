"""The command line, in real processes."""

import resource
import signal
import time
from pathlib import Path

import pandas as pd
import pytest

import mgtl_tf
from tests.helpers import QUICK, clicks, python

# Checkpoints after every episode, so that a kill always finds one to come back to.
MAIN = (
    "import runpy; from mgtl_tf import runtime; runtime.tune_process();"
    "from mgtl_tf.training import loop; loop.CHECKPOINT_SECONDS = 0; loop.SAVING_SHARE = 1e9;"
    "runpy.run_module('mgtl_tf.main', run_name='__main__')"
)
FLAGS = ["--gin_file=gin/rec.gin", "--source=source.csv", "--target=target.csv", "--label=clicked"]
FLAGS += [f"--gin_param={param}" for param in QUICK]


def kill_once_past(checkpoint, how):
    """Kills a run as soon as it has written a checkpoint of its own."""
    before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
    process = python("-c", MAIN, *FLAGS, "--run_dir=broken", wait=False)
    while process.poll() is None and before == (
        checkpoint.exists() and checkpoint.stat().st_mtime_ns
    ):
        time.sleep(0.01)
    process.send_signal(how)
    return process.communicate()[1], process.returncode


@pytest.mark.slow
def test_a_run_that_is_killed_and_starved_of_disk_ends_as_an_unbroken_one():
    for name, rows in (("source", clicks(1500, 0)), ("target", clicks(600, 1))):
        rows.rename(columns={"label": "clicked"}).to_csv(f"{name}.csv", index=False)
    whole = python("-m", "mgtl_tf.main", *FLAGS, "--run_dir=whole")
    assert (whole.returncode, whole.stderr) == (0, "")
    assert "number: age, price" in whole.stdout

    checkpoint = Path("broken/checkpoints/mgtl.npz")
    assert kill_once_past(checkpoint, signal.SIGKILL)[1] == -signal.SIGKILL
    errors, code = kill_once_past(checkpoint, signal.SIGTERM)
    assert (code, "Traceback" in errors) == (130, False)

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    starved = python("-c", MAIN, *FLAGS, "--run_dir=broken", preexec_fn=small_disk)
    assert (starved.returncode, starved.stderr.startswith("Error: the disk is full")) == (1, True)

    # config.gin alone stands for the whole command.
    resumed = python("-m", "mgtl_tf.main", "--gin_file=broken/config.gin")
    assert "Resuming" in resumed.stdout, resumed.stderr
    scoring = ["--run_dir=broken", "--input=target.csv", "--output=scored.parquet"]
    assert python("-m", "mgtl_tf.main", "predict", *scoring).stderr == ""
    expected = mgtl_tf.load("whole").predict("target.csv").probability
    assert pd.read_parquet("scored.parquet").probability.equals(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sorce=a.csv"], "Did you mean: source"),
        (["perdict"], "Unexpected argument 'perdict'"),
        (["predict", "--run_dir=x"], "needs --run_dir, --input and --output"),
        (["--input=a.csv"], "does not apply to train"),
        (FLAGS, "No data file at"),
    ],
)
def test_a_mistake_ends_in_a_short_message(arguments, message):
    finished = python("-m", "mgtl_tf.main", *arguments)
    assert finished.returncode == 1
    assert message in finished.stderr
    assert len(finished.stderr.splitlines()) <= 2
