"""gin files, `--gin_param`s and flags → the bindings in force."""

import importlib
import inspect
import logging
import os
import pkgutil
import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import gin
import pydantic

import mgtl_tf
from mgtl_tf.errors import UserError, suggest
from mgtl_tf.paths import local_path

PACKAGE = Path(mgtl_tf.__file__).parent
# An installed package holds gin/ inside itself; a checkout, beside it.
GIN_ROOT = PACKAGE if (PACKAGE / "gin").is_dir() else PACKAGE.parent
FLAGS = {
    "source": "inputs.source",
    "target": "inputs.target",
    "validation": "inputs.validation",
    "test": "inputs.test",
    "label": "Labels.column",
    "word_vectors": "Text.word_vectors",
    "run_dir": "Settings.run_dir",
    "warm_start": "Settings.warm_start",
    "seed": "Settings.seed",
}


@cache
def _register() -> None:
    """Imports every configurable, so that a new method needs no entry anywhere."""
    gin.add_config_file_search_path(str(GIN_ROOT))
    # gin's own reader takes the locale's encoding, and readers can only be registered after it.
    gin.config._FILE_READERS.insert(0, (partial(open, encoding="utf-8-sig"), os.path.isfile))
    for module in pkgutil.walk_packages([str(PACKAGE)], "mgtl_tf."):
        if re.match(r"mgtl_tf\.(data|tasks|methods|training|report|runs)\.", module.name):
            importlib.import_module(module.name)


def method_file(name: str) -> str:
    known = sorted(path.stem for path in (GIN_ROOT / "gin/methods").glob("*.gin"))
    if name not in known:
        raise UserError(f"There is no method {name!r}. Choose from {', '.join(known)}.")
    return f"gin/methods/{name}.gin"


def configure(
    files: Sequence[str],
    params: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
) -> None:
    """Replaces all bindings. Later files win over earlier, `params` over files, flags over all."""
    _register()
    gin.clear_config()
    given = {name: value for name, value in (flags or {}).items() if value is not None}
    logging.disable(logging.ERROR)  # gin logs an error for each place where a file is not
    try:
        for file in files:
            gin.parse_config_file(str(file))
        # Another table replaces the file's, along with what the file said about it.
        if "target" in given and bound("inputs.target") is not None:
            for name in ("validation", "test", "target_filter"):
                gin.bind_parameter(f"inputs.{name}", None)
        if "source" in given and bound("inputs.source") is not None:
            gin.bind_parameter("inputs.source_filter", None)
        for param in params:
            gin.parse_config(param)
    except Exception as error:  # gin raises whatever its tokenizer and its lookups do
        raise UserError(_explain(error)) from None
    finally:
        logging.disable(logging.NOTSET)
    for name, value in given.items():
        gin.bind_parameter(FLAGS[name], value if name in ("label", "seed") else _absolute(value))
    for name in bindings():
        _check_type(name)


def override(
    stored: str, files: Sequence[str], params: Sequence[str], scope: Sequence[str]
) -> None:
    """Binds a run's `stored` config, and in `scope` lets `files` and `params` win over it. Left to
    gin, a scoped binding would beat a later one with no scope."""
    overrides, prefix = {}, "".join(f"{part}/" for part in scope)
    if files or params:  # only then are all the methods imported, which takes seconds
        configure(files, params)
        overrides = bindings()
    gin.clear_config()
    try:
        gin.parse_config(stored, skip_unknown=True)
    except Exception as error:
        raise UserError(f"The run's config.gin is damaged. {_explain(error)}") from None
    for name in sorted(overrides, key=lambda name: name.count("/")):
        parameter = name.rpartition("/")[2]
        if prefix.startswith(name.removesuffix(parameter)):
            gin.parse_config(f"{prefix * ('.' in parameter)}{parameter} = {overrides[name]}")


def input_paths() -> list[str]:
    """The files, folders and globs that are bound as inputs."""
    given = [bound(FLAGS[role]) for role in ("source", "target", "validation", "test")]
    paths = (one for value in given for one in (value if isinstance(value, list) else [value]))
    return [os.path.expanduser(path) for path in paths if isinstance(path, str)]


def _check_type(name: str) -> None:
    selector, _, parameter = name.rpartition(".")
    if not selector or re.search(r"(^|[\[( ])[@%]", repr(value := gin.query_parameter(name))):
        return  # a macro or a reference, which has no value yet
    owner: Any = inspect.unwrap(gin.get_configurable(selector.rpartition("/")[2]))
    wanted = inspect.signature(owner.__init__ if inspect.isclass(owner) else owner).parameters
    if (
        parameter in wanted
        and (hint := wanted[parameter].annotation) is not inspect.Parameter.empty
    ):
        try:
            pydantic.TypeAdapter(hint, config={"arbitrary_types_allowed": True}).validate_python(
                value, strict=True
            )
        except pydantic.ValidationError as error:
            raise UserError(f"{name} is {value!r}. {error.errors()[0]['msg']}.") from None


def bound(name: str) -> Any:
    """The value bound to `name`, or None."""
    try:
        return gin.query_parameter(name)
    except ValueError:
        return None


def _absolute(path: str | Path | list) -> str | list:
    """So that config.gin repeats the run from any folder."""
    if isinstance(path, list):
        return [_absolute(one) for one in path]
    return str(local_path(path).absolute())


def _explain(error: Exception) -> str:
    message = " ".join(str(error).split())
    if found := re.search(r"Unable to open file: (.*?)\. Searched", message):
        shipped = (str(path.relative_to(GIN_ROOT)) for path in (GIN_ROOT / "gin").rglob("*.gin"))
        return f"There is no gin file {found[1]}. {suggest(found[1], shipped)}"
    if isinstance(error, SyntaxError):
        where = f"{error.filename}, line {error.lineno}: " if error.filename else ""
        text = (error.text or "").strip()
        return f"{where}gin cannot parse {text!r}. Text needs quotes, as in Labels.column='y'."
    return f"Bad gin binding: {message[:400]}"


def bindings(text: str | None = None) -> dict[str, str]:
    """What is bound, or what `text` binds, as text."""
    lines = re.sub(r"\\\n\s*|\n +", " ", text or gin.config_str()).splitlines()
    pairs = (line.split(" = ", 1) for line in lines if " = " in line and line[0] != "#")
    return dict(pairs)


def with_defaults() -> str:
    """Every binding in force: those given, and the defaults of all that has been called."""
    given = gin.config_str()
    for name, value in bindings(gin.operative_config_str()).items():
        scope, _, parameter = name.rpartition("/")
        # With its scope, a default would beat whatever a user binds after this config.
        if not (scope and any(one.endswith(f"/{parameter}") for one in bindings(given))):
            gin.parse_config(f"{parameter} = {value}")
    gin.parse_config(given)
    return gin.config_str()
