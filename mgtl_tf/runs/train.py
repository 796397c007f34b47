"""A run from start to end."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mgtl_tf.data.features.giveaways import giveaways
from mgtl_tf.data.io.inputs import Inputs
from mgtl_tf.data.store.dataset import Data, Rules, prepare
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method
from mgtl_tf.methods.target_only import TargetOnly
from mgtl_tf.report.page import Report
from mgtl_tf.runs import console, migrations
from mgtl_tf.runs.fingerprints import fingerprints
from mgtl_tf.runs.fitting import build, fit
from mgtl_tf.runs.folder import RunFolder, own_settings
from mgtl_tf.runs.publish import publish
from mgtl_tf.runs.settings import Settings
from mgtl_tf.runs.warm_start import EarlierRun
from mgtl_tf.training.distribution import Distribution
from mgtl_tf.training.summaries import Summaries
from mgtl_tf.workers import Workers

UNKNOWN_ROWS = (
    "The earlier run kept no record of its training rows, and its target is no longer there. "
    "Unless the held-out rows are newer than that run, the figures flatter."
)


def train(
    settings: Settings, inputs: Inputs, distribution: Distribution, quiet: bool = False
) -> RunFolder | None:
    """Trains, or resumes; a finished run is returned untouched. Only the chief has a folder."""
    workers, folder = distribution.workers, None
    say = Summaries(None, quiet or not workers.is_chief).say
    with workers.together(), ExitStack() as held:
        earlier = EarlierRun(settings.warm_start) if settings.warm_start else None
        prints = fingerprints(settings, inputs, workers)
        prints |= {"warm start": earlier.fingerprint} if earlier else {}
        _need_one_run(workers, prints)
        if workers.is_chief:
            folder = _folder(settings, prints)
            held.enter_context(folder.claim(migrations.fingerprints(folder, prints)))
        if workers.from_chief(folder and folder.metrics.exists()):
            say("This run is already finished, and stays as it is.")
        else:
            scratch = (
                folder.scratch if folder else held.enter_context(tempfile.TemporaryDirectory())
            )
            rules = (
                Rules(earlier=earlier.encoder, trained=earlier.trained or ())
                if earlier
                else Rules()
            )
            if workers.from_chief(folder and migrations.is_resuming_first(folder)):
                rules = migrations.first_rules(rules)
            data = prepare(inputs, settings.task, Path(scratch), workers, rules)
            data.notes += _leaks(data)
            if earlier and earlier.trained is None:
                data.notes.append(UNKNOWN_ROWS)
            say("\n".join(console.describe(inputs, data)))
            _Job(settings, data, distribution, earlier).run(folder, prints, quiet)
    if folder:
        say("\n".join(console.summary(folder)))
    return folder


@dataclass
class _Job:
    settings: Settings
    data: Data
    distribution: Distribution
    earlier: EarlierRun | None

    def run(self, folder: RunFolder | None, prints: dict[str, str], quiet: bool) -> None:
        methods, report = self._methods(), Report(self.data)
        train = partial(fit, seed=self.settings.seed, distribution=self.distribution)
        if folder is None:
            for method in methods:
                train(method)
            return
        number = 1 + (self.earlier.export_number if self.earlier else 0)
        config_text = folder.begin(prints, number)
        checkpoints = {one: folder.checkpoints / f"{one.name}.npz" for one in methods}
        for method in methods if migrations.is_resuming_first(folder) else ():
            if migrations.set_aside_misfit(checkpoints[method], method):
                self.data.notes.append(
                    f"A column is now read otherwise, so {method.name} began anew."
                )
        with closing(Summaries(folder.tensorboard, quiet)) as summaries:
            summaries.text("config", config_text)
            fitted = [
                train(one, summaries=summaries, checkpoint=checkpoints[one]) for one in methods
            ]
        publish(folder, fitted, report, self.settings.fall_back, number)

    def _methods(self) -> Sequence[Method]:
        """The one asked for, then a target-only model to hold it against."""
        settings, data = self.settings, self.data
        networks = settings.task.networks(data)
        warmed = self.earlier.warm(networks, data.encoder) if self.earlier else networks
        with self.distribution.scope():
            methods = [build(settings.method, warmed, data, settings.seed)]
            if settings.method.name != TargetOnly.name and data.target.weight:
                methods.append(build(TargetOnly, networks, data, settings.seed))
        return methods


def _folder(settings: Settings, prints: dict[str, str]) -> RunFolder:
    if settings.run_dir:
        return RunFolder(settings.run_dir)
    return migrations.default_folder(f"{settings.task.name}-{settings.method.name}", prints)


def _need_one_run(workers: Workers, prints: dict[str, str]) -> None:
    own = own_settings() | {f"the {role}": value for role, value in prints.items()}
    chiefs = workers.from_chief(own)
    if differing := sorted(name for name, _ in own.items() ^ chiefs.items()):
        raise UserError(f"This worker and the chief differ in {differing[0]}.")


def _leaks(data: Data) -> list[str]:
    rows = data.target.sample(20_000)
    rows = rows.take(rows.weight > 0)
    return [
        f"{data.encoder.fields[field].name!r} alone predicts the label (AUC {auc:.3f}). If it is "
        "not known at prediction time, add it to Columns.ignore."
        for field, auc in giveaways(data.encoder.layout, rows.ids, rows.label).items()
    ]
