"""A run from start to end."""

import hashlib
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mgtl_tf.data.features.giveaways import giveaways
from mgtl_tf.data.io.inputs import Inputs
from mgtl_tf.data.store.dataset import Data, prepare
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method
from mgtl_tf.methods.target_only import TargetOnly
from mgtl_tf.report.page import Report
from mgtl_tf.runs import console
from mgtl_tf.runs.fitting import build, fit
from mgtl_tf.runs.folder import RunFolder, own_settings
from mgtl_tf.runs.publish import publish
from mgtl_tf.runs.settings import Settings
from mgtl_tf.runs.warm_start import EarlierRun
from mgtl_tf.training.distribution import Distribution
from mgtl_tf.training.summaries import Summaries
from mgtl_tf.workers import ALONE, Workers


def fingerprint(settings: Settings, inputs: Inputs, workers: Workers = ALONE) -> dict[str, str]:
    prints = inputs.fingerprints(workers)
    for role, path in settings.task.files().items():
        with Path(path).expanduser().open("rb") as file:
            prints[role] = hashlib.file_digest(file, "sha256").hexdigest()
    return prints


def train(
    settings: Settings, inputs: Inputs, distribution: Distribution, quiet: bool = False
) -> RunFolder | None:
    """Trains, or resumes; a finished run is returned untouched. Only the chief has a folder."""
    workers, folder = distribution.workers, None
    say = Summaries(None, quiet or not workers.is_chief).say
    with workers.together(), ExitStack() as held:
        earlier = EarlierRun(settings.warm_start) if settings.warm_start else None
        prints = fingerprint(settings, inputs, workers)
        prints |= {"warm start": earlier.fingerprint} if earlier else {}
        _need_one_run(workers, prints)
        if workers.is_chief:
            folder = _folder(settings, prints)
            held.enter_context(folder.claim(prints))
        if workers.from_chief(folder and folder.metrics.exists()):
            say("This run is already finished, and stays as it is.")
        else:
            scratch = (
                folder.scratch if folder else held.enter_context(tempfile.TemporaryDirectory())
            )
            known = earlier.encoder if earlier else None
            fit_encoder = partial(settings.task.fit_encoder, earlier=known)
            data = prepare(inputs, fit_encoder, Path(scratch), workers)
            data.notes += _leaks(data)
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
        config_text = folder.begin(prints)
        with closing(Summaries(folder.tensorboard, quiet)) as summaries:
            summaries.text("config", config_text)
            fitted = [
                train(one, summaries=summaries, checkpoint=folder.checkpoints / f"{one.name}.npz")
                for one in methods
            ]
        number = 1 + (self.earlier.export_number if self.earlier else 0)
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
    return RunFolder.named_after(f"{settings.task.name}-{settings.method.name}", prints)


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
