"""gin files and `--gin_param`s → plain Python objects. No other module uses gin."""

import inspect
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import GenericAlias
from typing import Any

import gin
import pydantic

from mgtl_tf.errors import UserError, suggest
from mgtl_tf.runtime import private_copy

PACKAGE = Path(__file__).parent
# An installed package holds gin/ inside itself; a checkout, beside it.
GIN_ROOT = PACKAGE if (PACKAGE / "gin").is_dir() else PACKAGE.parent
Scope = Sequence[str]


class Bindings:
    """One set of gin bindings, in a private copy of gin: the caller's own are left alone.

    `find` gives the class or function that a name in a gin file stands for, or None.
    """

    def __init__(self, find: Callable[[str], Any]) -> None:
        self.find = find
        self.used: dict[str, str] = {}  # every setting of what has been made, as text
        self.defaults: dict[str, Any] = {}  # those of them that were not bound
        self._gin = private_copy("gin.config")
        self._gin.logging = logging.Logger("gin", logging.CRITICAL)  # it logs each place it tries
        self._gin.add_config_file_search_path(str(GIN_ROOT))
        self._gin._FILE_READERS[:] = [(partial(open, encoding="utf-8-sig"), os.path.isfile)]
        self._registered = self._gin._REGISTRY.matching_selectors
        self._gin._REGISTRY.matching_selectors = self._register

    def parse(self, text: str, skip_unknown: bool = False) -> None:
        self._explaining(self._gin.parse_config, text, skip_unknown)

    def parse_file(self, path: str | Path) -> None:
        self._explaining(self._gin.parse_config_file, str(path))

    def bind(self, name: str, value: Any) -> None:
        self._explaining(self._gin.bind_parameter, name, value)

    def bound(self, name: str) -> Any:
        """The value that is bound to exactly `name`, or None."""
        try:
            return self._gin.query_parameter(name)
        except ValueError:
            return None

    def check(self) -> None:
        """Holds each plain value to its parameter's annotation, even where nothing will use it."""
        for (scope, selector), values in list(self._gin._CONFIG.items()):
            owner = self._gin._REGISTRY[selector]
            for name, value in values.items():
                if not re.search(r"(^|[\[( ])[@%]", repr(value)):
                    _checked(f"{scope}/{owner.name}.{name}".lstrip("/"), owner.wrapped, value)

    def make(self, name: str, scope: Scope = (), **given: Any) -> Any:
        return self.factory(name, scope, **given)()

    def factory(self, name: str, scope: Scope = (), **given: Any) -> partial:
        """`name`'s class or function with its bindings filled in. The result does not need gin."""
        self._register(name)
        owner = self._gin._REGISTRY.get_match(name)
        prefix = "/".join([*scope, owner.name])
        arguments = {}
        for key, value in self._gin._get_bindings(owner.selector, list(scope)).items():
            if key not in given:
                value = self._without_macros(value)
                arguments[key] = _checked(
                    f"{prefix}.{key}", owner.wrapped, self._evaluated(value, scope)
                )
                is_plain = "@" not in _as_text(arguments[key]) + _as_text(value)
                self.used[f"{prefix}.{key}"] = _as_text(arguments[key] if is_plain else value)
        is_keras = owner.wrapped.__module__.startswith(
            "keras"
        )  # whose defaults are not ours to fix
        for key, parameter in inspect.signature(owner.wrapped).parameters.items():
            if key in arguments or key in given or key in (owner.denylist or ()) or is_keras:
                continue
            if nested := getattr(parameter.annotation, "gin_name", None):
                arguments[key] = self.make(nested, scope)
            elif (default := _default(owner.wrapped, parameter)) is not parameter.empty:
                self.used[f"{prefix}.{key}"] = _as_text(default)
                self.defaults[f"{prefix}.{key}"] = default
            elif hasattr(owner.wrapped, "__dataclass_fields__"):
                raise UserError(
                    f"{prefix}.{key} is not bound. Start with gin/rec.gin or gin/text.gin."
                )
        return partial(owner.wrapped, **arguments | given)

    def arguments(self, name: str, scope: Scope = ()) -> dict[str, Any]:
        """What is bound for `name`, with its references left as they are."""
        self._register(name)
        selector = self._gin._REGISTRY.get_match(name).selector
        return self._without_macros(self._gin._get_bindings(selector, list(scope)))

    def deferred(self, value: Any) -> Any:
        """`value`, with a function in the place of each `@reference()`."""
        if isinstance(value, self._gin.ConfigurableReference):
            used, defaults = dict(self.used), dict(self.defaults)
            value, self.used, self.defaults = (
                self.factory(value.selector, value.scopes),
                used,
                defaults,
            )
        return [self.deferred(one) for one in value] if isinstance(value, list) else value

    def as_gin(self) -> str:
        """A gin file of all that is bound, and of the defaults that were used."""
        for name, default in self.defaults.items():
            # With its scope, a default would beat whatever a user binds after this file.
            if "@" not in _as_text(default):
                self.bind(name.rpartition("/")[2], default)
        return self._gin.config_str()

    def _register(self, selector: str) -> list[str]:
        """Stands in for gin's own search, so that a class is imported only once it is named."""
        if not self._registered(selector):
            name = selector.rpartition(".")[2]
            if found := self.find(name):
                is_optimizer = hasattr(found, "update_step")
                self._gin.external_configurable(
                    found,
                    name,
                    module=selector.rpartition(".")[0] or "mgtl_tf",
                    # The recipe sets the rate, and averages the weights itself.
                    denylist=["learning_rate", "use_ema"] if is_optimizer else None,
                )
        return self._registered(selector)

    def _without_macros(self, value: Any) -> Any:
        if isinstance(value, self._gin.ConfigurableReference) and repr(value).startswith("%"):
            if "value" not in (macro := self._gin._CONFIG.get(value.config_key, {})):
                raise UserError(f"The gin macro {value!r} has no value.")
            return self._without_macros(macro["value"])
        return _mapped(self._without_macros, value)

    def _evaluated(self, value: Any, scope: Scope) -> Any:
        if isinstance(value, self._gin.ConfigurableReference):
            factory = self.factory(value.selector, value.scopes or scope)
            return self._explaining(factory) if value.evaluate else factory
        return _mapped(lambda one: self._evaluated(one, scope), value)

    def _explaining(self, function: Callable, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except UserError:
            raise
        except Exception as error:  # gin raises whatever its tokenizer and its lookups do
            raise UserError(_explain(error)) from None


def registered_by_caller(name: str) -> Any:
    """The class or function that the caller's own gin knows by this name, or None."""
    found = gin.config._REGISTRY.get_match(name)
    return found.wrapped if found else None


def _mapped(function: Callable, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: function(one) for key, one in value.items()}
    return type(value)(map(function, value)) if type(value) in (list, tuple) else value


def _default(owner: Any, parameter: inspect.Parameter) -> Any:
    field = getattr(owner, "__dataclass_fields__", {}).get(parameter.name)
    return (
        field.default_factory() if field and callable(field.default_factory) else parameter.default
    )


def _as_text(value: Any) -> str:
    """The same for a tuple and a list, and in every process."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_text, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{k!r}: {_as_text(v)}' for k, v in value.items()))}}}"
    if value is None or isinstance(value, str | int | float) or repr(value).startswith("@"):
        return repr(value)
    return f"@{getattr(value, '__name__', type(value).__name__)}"


def _checked(name: str, owner: Any, value: Any) -> Any:
    """`value`, with a whole number as a float where one is wanted."""
    parameter = inspect.signature(owner).parameters.get(name.rpartition(".")[2])
    if (
        parameter is None
        or parameter.annotation is parameter.empty
        or isinstance(parameter.annotation, str)
    ):
        return value
    wanted: Any = GenericAlias(
        list, parameter.annotation
    )  # a bare dataclass would refuse the config
    adapter: Any = pydantic.TypeAdapter(wanted, config={"arbitrary_types_allowed": True})
    try:
        (checked,) = adapter.validate_python([value], strict=True)
    except pydantic.ValidationError as error:
        raise UserError(f"{name} is {_as_text(value)}. {error.errors()[0]['msg']}.") from None
    return checked if isinstance(value, int) else value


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
