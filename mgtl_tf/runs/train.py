"""A run from start to end."""

import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from mgtl_tf.data.features.separation import separating_fields
from mgtl_tf.data.schema.labels import halves
from mgtl_tf.data.store.dataset import Data, prepare
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method, Setup
from mgtl_tf.methods.baselines.target_only import TargetOnly
from mgtl_tf.report.page import Report
from mgtl_tf.runs import console, migrations
from mgtl_tf.runs.config import Config
from mgtl_tf.runs.fingerprints import fingerprints
from mgtl_tf.runs.fitting import build, train_method
from mgtl_tf.runs.folder import RunFolder
from mgtl_tf.runs.identity import Identity
from mgtl_tf.runs.publish import publish
from mgtl_tf.runs.warm_start import EarlierRun
from mgtl_tf.training.distribution import Distribution, connect
from mgtl_tf.training.summaries import Summaries
from mgtl_tf.workers import Workers


def train(config: Config, quiet: bool = False) -> RunFolder | None:
    """Trains, or resumes; a finished run is returned untouched. Only the chief has a folder."""
    distribution, inputs = connect(config.cluster), config.open_inputs()
    settings, workers, folder = config.settings, distribution.workers, None
    say = Summaries(None, quiet or not workers.is_chief).say
    with workers.together(), ExitStack() as held:
        earlier = (
            EarlierRun(settings.warm_start, config.readings["target"])
            if settings.warm_start
            else None
        )
        data_identity = fingerprints(settings.task, inputs, workers)
        data_identity |= {"warm start": earlier.fingerprint} if earlier else {}
        identity, rules = Identity(config.values, data_identity), config.rules
        _need_one_run(workers, identity)
        if workers.is_chief:
            folder = folder_of(
                config, f"{settings.task.name}-{settings.method_name}", data_identity
            )
            held.enter_context(claim(folder, config, data_identity))
            rules = migrations.as_begun(folder).rules(rules) if folder.has_work else rules
        if workers.from_chief(folder and folder.metrics.exists()):
            say("This run is already finished, and stays as it is.")
        else:
            scratch = (
                folder.scratch if folder else held.enter_context(tempfile.TemporaryDirectory())
            )
            rules = workers.from_chief(rules)
            if earlier:
                trained = () if rules.fits_everything else earlier.trained or ()
                rules = replace(rules, earlier=earlier.preprocessor, trained=trained)
            data = prepare(inputs, settings.task, rules, Path(scratch), workers)
            data.notes += _leaks(data)
            data.notes += earlier.notes(data) if earlier else []
            say("\n".join(console.describe(inputs, data)))
            _Job(config, data, distribution, earlier).run(folder, identity, quiet)
    if folder:
        say("\n".join(console.summary(migrations.as_finished(folder))))
    return folder


def folder_of(config: Config, prefix: str, data: dict[str, str]) -> RunFolder:
    if config.settings.run_dir:
        return RunFolder(config.settings.run_dir)
    unfinished = migrations.unfinished_folder(prefix, config, data)
    return unfinished or RunFolder.named_after(prefix, Identity(config.values, data))


def claim(folder: RunFolder, config: Config, data: dict[str, str]) -> AbstractContextManager:
    return folder.claim(lambda: migrations.as_begun(folder).changes(config, data))


@dataclass
class _Job:
    config: Config
    data: Data
    distribution: Distribution
    earlier: EarlierRun | None

    def run(self, folder: RunFolder | None, identity: Identity, quiet: bool) -> None:
        config, methods = self.config, self._methods()
        report = Report(self.data, config.report, config.rules.split.group_column)
        train = partial(train_method, seed=config.settings.seed, distribution=self.distribution)
        if folder is None:
            for method in methods:
                train(method)
            return
        number = 1 + (self.earlier.export_number if self.earlier else 0)
        folder.begin(identity, config.as_gin, number)
        with closing(Summaries(folder.tensorboard, quiet)) as summaries:
            summaries.text("config", config.as_gin)
            fitted = [
                train(one, summaries=summaries, checkpoint=folder.checkpoints / f"{one.name}.npz")
                for one in methods
            ]
        publish(folder, fitted, report, config.settings.fall_back, number)

    def _methods(self) -> Sequence[Method]:
        """The one asked for, then a target-only model to hold it against."""
        settings, data, earlier = self.config.settings, self.data, self.earlier
        setup = Setup(settings.task.networks(data), data, self.config.recipe)
        with self.distribution.scope():
            make = earlier.warm(settings.method) if earlier else settings.method
            methods = [build(make, setup, settings.seed)]
            if methods[0].name != TargetOnly.name and data.target.weight:
                methods.append(build(TargetOnly, setup, settings.seed))
        return methods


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
