"""Flags, gin files and `--gin_param`s → one frozen config. Below this, settings are arguments."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from upath import UPath

from mgtl_tf.bindings import GIN_ROOT, Bindings, registered_by_caller
from mgtl_tf.data.io.delimited import Csv
from mgtl_tf.data.io.files import Files
from mgtl_tf.data.io.inputs import ROLES, Given, Reading
from mgtl_tf.data.io.sql import Filtered
from mgtl_tf.data.io.tables import Table
from mgtl_tf.data.schema.domains import target_rows
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.data.schema.labels import Labels
from mgtl_tf.errors import UserError
from mgtl_tf.paths import as_path
from mgtl_tf.runs import migrations
from mgtl_tf.runs.finished import Scoring
from mgtl_tf.runs.folder import RunFolder

if TYPE_CHECKING:
    from mgtl_tf.runs.config import Config

# Where things are is no part of a run's identity: fingerprints watch what they hold.
PLACES = {role: f"inputs.{role}" for role in ROLES} | {
    "word_vectors": "Text.word_vectors",
    "pretrained": "Pretrained.model",
    "run_dir": "Settings.run_dir",
    "warm_start": "Settings.warm_start",
}
FLAGS = PLACES | {
    "domain": "inputs.domain",
    "target_domain": "inputs.target_domain",
    "label": "Labels.column",
    "objective": "Settings.objective",
    "seed": "Settings.seed",
    "refit": "Settings.refit",
}
SCOPES = {role: ["source"] if role == "source" else ["target", role] for role in ROLES}
FOR_SCORING = {"Csv": Csv, "Files": Files, "Columns": Columns, "Labels": Labels, "inputs": Given}


def resolve(
    files: Sequence[str | Path],
    params: Sequence[str] = (),
    method: str | None = None,
    encoder: Any = None,
    **flags: Any,
) -> Config:
    """Later files win over earlier ones, `params` over files, and flags over all. `method` names a
    file in gin/methods, which chooses the method and leaves the rest to the others."""
    # Scoring needs none of these, and they take seconds to import.
    from mgtl_tf.data.store.dataset import Rules
    from mgtl_tf.objectives import OBJECTIVES
    from mgtl_tf.runs.config import Config
    from mgtl_tf.training.distribution import configured_workers

    if unknown := flags.keys() - FLAGS.keys():
        raise TypeError(f"Unexpected arguments: {', '.join(sorted(unknown))}")
    flags = {name: value for name, value in flags.items() if value is not None}
    frames = {role: flags[role] for role in ROLES if role in flags and not _is_path(flags[role])}
    bindings = _bind(files, params, flags | dict.fromkeys(frames), method)
    bindings.bind("Cluster.workers", configured_workers().count)
    if (task := bindings.arguments("Settings").get("task")) is None:
        raise UserError("No task is bound. Start with --gin_file=gin/rec.gin or gin/text.gin.")
    if task.selector != "Pretrained" and "pretrained" in flags:
        raise UserError("--pretrained needs --gin_file=gin/pretrained.gin.")
    if encoder:
        bindings.bind(f"{task.selector}.encoder", encoder)

    settings, make = bindings.make("Settings"), bindings.make
    if settings.objective not in OBJECTIVES:
        raise UserError(
            f"--objective is {settings.objective!r}. Choose from {', '.join(OBJECTIVES)}."
        )
    tables = {role: bindings.deferred(bindings.arguments("inputs").get(role)) for role in ROLES}
    given = make("inputs", **tables | frames)
    readings = {role: _reading(bindings, role) for role in ROLES}
    simulated = {role: bindings.factory("Simulated", [role], part=role) for role in ROLES}
    rules = Rules(
        OBJECTIVES[settings.objective].of, *map(make, ("Labels", "Columns", "Split", "Vocabulary"))
    )
    recipe, report, cluster = map(make, ("Recipe", "Report", "Cluster"))
    is_identity = [
        name
        for name in bindings.used
        if name not in PLACES.values() and not name.endswith(".encoder")
    ]
    return Config(
        settings=settings,
        recipe=recipe,
        rules=rules,
        report=report,
        cluster=cluster,
        readings=MappingProxyType(readings),
        open_inputs=partial(given.open, readings, simulated),
        values=MappingProxyType({name: bindings.used[name] for name in sorted(is_identity)}),
        unbound=frozenset(bindings.defaults),
        as_gin=bindings.as_gin(),
    )


def for_scoring(folder: RunFolder, files: Sequence[str], params: Sequence[str]) -> Scoring:
    """A run's own way of reading files, with `files` and `params` winning over it. Left to gin, a
    stored binding with a scope would beat a later one with none."""
    stored, overrides = Bindings(FOR_SCORING.get), _bind(files, params, {}, None)
    try:
        stored.parse(migrations.as_begun(folder).config_text(), skip_unknown=True)
    except UserError as error:
        raise UserError(f"The run's config.gin is damaged. {error}") from None

    def changed(name: str, role: str, **given: Any) -> partial:
        return stored.factory(name, SCOPES[role], **overrides.arguments(name, SCOPES[role]) | given)

    csvs = {role: changed("Csv", role)() for role in ROLES[:2]}
    tables = [stored.arguments("inputs").get(role) for role in ROLES]
    paths = [one for value in tables for one in (value if isinstance(value, list) else [value])]
    return Scoring(
        {role: Reading(changed("Files", role, csv=csv), csv) for role, csv in csvs.items()},
        {role: changed("Columns", role)() for role in csvs},
        {role: changed("Labels", role)() for role in csvs},
        [one for one in paths if isinstance(one, str)],
        overrides.arguments("Game").get("threshold") if files or params else None,
        partial(_target_rows, stored.arguments("inputs") | overrides.arguments("inputs")),
    )


def _target_rows(inputs: Mapping[str, Any], table: Table) -> Table:
    if condition := inputs.get("target_filter"):
        table = Filtered(table, condition)
    if (value := inputs.get("target_domain")) is not None:
        table = target_rows(table, inputs["domain"], str(value))
    return table


def method_file(name: str) -> str:
    known = sorted(path.stem for path in (GIN_ROOT / "gin/methods").glob("*.gin"))
    if name not in known:
        raise UserError(f"There is no method {name!r}. Choose from {', '.join(known)}.")
    return f"gin/methods/{name}.gin"


def _find(name: str) -> Any:
    if name in FOR_SCORING:
        return FOR_SCORING[name]
    from mgtl_tf import settings

    return settings.find(name) or registered_by_caller(name)


def _bind(
    files: Sequence[str | Path], params: Sequence[str], flags: Mapping[str, Any], method: str | None
) -> Bindings:
    bindings = Bindings(_find)
    if method:
        bindings.parse_file(method_file(method))
    chosen = bindings.bound("Settings.method") if method else None
    for file in [files] if isinstance(files, str | Path) else files:
        if (path := Path(file)).name == "config.gin" and path.is_file():
            bindings.parse(migrations.as_begun(RunFolder(path.parent)).config_text())
        else:
            bindings.parse_file(file)
    # Another table replaces the file's, along with what the file said about it.
    ways = "target", "target_domain"
    if flags.keys() & ways and any(bindings.bound(f"inputs.{way}") is not None for way in ways):
        for name in (*ways, "validation", "test", "target_filter"):
            bindings.bind(f"inputs.{name}", None)
    if "source" in flags and bindings.bound("inputs.source") is not None:
        bindings.bind("inputs.source_filter", None)
    for param in [params] if isinstance(params, str) else params:
        bindings.parse(param)
    for name, value in flags.items():
        is_hub_name = name == "pretrained" and not Path(value).expanduser().exists()
        is_path = name in PLACES and value is not None and not is_hub_name
        bindings.bind(FLAGS[name], _absolute(value) if is_path else value)
    if chosen:
        bindings.bind("Settings.method", chosen)
    bindings.check()
    return bindings


def _reading(bindings: Bindings, role: str) -> Reading:
    csv = bindings.make("Csv", SCOPES[role])
    return Reading(bindings.factory("Files", SCOPES[role], csv=csv), csv)


def _is_path(given: Any) -> bool:
    return (
        all(map(_is_path, given))
        if isinstance(given, list)
        else isinstance(given, str | Path | UPath)
    )


def _absolute(path: str | Path | list) -> str | list:
    """So that config.gin repeats the run from any folder."""
    if isinstance(path, list):
        return [_absolute(one) for one in path]
    return str(as_path(path).absolute())
