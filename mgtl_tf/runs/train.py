"""A run from start to end."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from mgtl_tf.data.features.separation import separating_fields
from mgtl_tf.data.schema.labels import halves
from mgtl_tf.data.store.dataset import Data, prepare
from mgtl_tf.errors import UserError
from mgtl_tf.report.page import Report
from mgtl_tf.runs import console, migrations
from mgtl_tf.runs.candidates import Candidates, deliver
from mgtl_tf.runs.config import Config
from mgtl_tf.runs.fingerprints import fingerprints
from mgtl_tf.runs.folder import FORMAT_VERSION, RunFolder
from mgtl_tf.runs.home import Home
from mgtl_tf.runs.identity import Identity
from mgtl_tf.runs.publish import Results
from mgtl_tf.runs.warm_start import EarlierRun
from mgtl_tf.training.distribution import connect
from mgtl_tf.training.stopwatch import Stopwatch
from mgtl_tf.training.summaries import Summaries
from mgtl_tf.workers import Workers


def train(config: Config, quiet: bool = False) -> RunFolder | None:
    """Trains, or resumes; a finished run is returned untouched. Only the chief has a folder."""
    stopwatch, distribution, inputs = Stopwatch(), connect(config.cluster), config.open_inputs()
    settings, workers, home, folder = config.settings, distribution.workers, None, None
    say = Summaries(None, quiet := quiet or not workers.is_chief).say
    with workers.together(), ExitStack() as held:
        earlier = (
            EarlierRun(settings.warm_start, config.readings["target"])
            if settings.warm_start
            else None
        )
        with stopwatch.stage("reading"):
            data_identity = fingerprints(settings.task, inputs, workers)
        data_identity |= {"warm start": earlier.fingerprint} if earlier else {}
        _need_one_run(workers, Identity(config.values, data_identity))
        if workers.is_chief:
            home = Home(config, f"{settings.task.name}-{settings.method_name}", data_identity)
            held.enter_context(home.claim())
            folder = home.folder
        if workers.from_chief(folder and folder.metrics.exists()):
            say("This run is already finished, and stays as it is.")
        else:
            scratch = (
                folder.scratch if folder else held.enter_context(tempfile.TemporaryDirectory())
            )
            version = migrations.first_format(folder) if folder and folder.has_work else None
            begun = migrations.FORMATS[workers.from_chief(version) or FORMAT_VERSION]
            rules = begun.rules(config.rules)
            config = config.without_ensemble() if begun.has_no_ensemble else config
            if earlier:
                trained = () if rules.fits_everything else earlier.trained or ()
                rules = replace(rules, earlier=earlier.preprocessor, trained=trained)

            def candidates(refits: bool) -> Candidates:
                place = Path(scratch) / ("refit" if refits else "")
                own = replace(rules, refits=refits)
                with stopwatch.stage("reading"):
                    data = prepare(inputs, settings.task, own, place, workers)
                if not refits:
                    data.notes += [*_leaks(data), *(earlier.notes(data) if earlier else ())]
                    say("\n".join(console.describe(inputs, data)))
                return Candidates(
                    config, data, distribution, earlier, folder.checkpoints if folder else None
                )

            curves = folder.tensorboard if folder else None
            _run(candidates, home, Summaries(curves, quiet, stopwatch))
    if finished := home.finish() if home else None:
        say("\n".join(console.summary(migrations.as_finished(finished))))
    return finished


def _run(prepared: Callable[[bool], Candidates], home: Home | None, summaries: Summaries) -> None:
    candidates = prepared(False)
    config, earlier = candidates.config, candidates.earlier
    report = Report(candidates.data, config.report, config.rules.split.group_column)
    number = 1 + (earlier.export_number if earlier else 0)
    if home:
        home.begin(number)
    with closing(summaries):
        summaries.text("config", config.as_gin)
        fitted = candidates.train(summaries)
        with summaries.stopwatch.stage("grading"):
            exported = graded = deliver(fitted, config.settings.fall_back)
        if config.settings.refit:
            summaries.say("Training again, on the held-out rows too.")
            summaries.prefix = "refit/"
            exported = prepared(True).refit(graded, summaries)
        if home:
            results = Results(fitted, graded, exported, number)
            with summaries.stopwatch.stage("grading"):
                metrics = results.metrics()
            summaries.results(config.values, metrics)
            results.publish(home.folder, report, metrics, summaries.stopwatch)


def _need_one_run(workers: Workers, identity: Identity) -> None:
    own = {**identity.settings} | {f"the {role}": value for role, value in identity.data.items()}
    chiefs = workers.from_chief(own)
    if differing := sorted(name for name, _ in own.items() ^ chiefs.items()):
        raise UserError(f"This worker and the chief differ in {differing[0]}.")


def _leaks(data: Data) -> list[str]:
    rows = data.target.sample(20_000)
    rows = rows.take(rows.weight > 0)
    found = separating_fields(data.preprocessor.layout, rows.ids, halves(rows.label))
    return [
        f"{data.preprocessor.fields[field].name!r} alone predicts the label (AUC {auc:.3f}). If it "
        "is not known at prediction time, add it to Columns.ignore."
        for field, auc in found.items()
    ]
