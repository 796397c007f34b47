"""What a comparison trains: each method, with each value of the setting that it sweeps."""

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from mgtl_tf.errors import UserError
from mgtl_tf.runs.config import Config

# These decide which rows are read and tested on, and every entry has to be tested on the same.
FIXED = {"Settings", "inputs", "Labels", "Split", "Csv", "Files", "Simulated", "Tfds", "Cluster"}


class Entry(NamedTuple):
    method: str
    binding: str  # empty if nothing is swept, or if the method does not read that setting
    config: Config
    leader: Entry | None = None  # for `random`, which keeps as many rows as `mgtl` did

    @property
    def name(self) -> str:
        return f"{self.method} {self.binding}".strip()


def entries(
    resolve: Callable[..., Config],
    methods: Sequence[str],
    sweep: str | Mapping[str, Sequence[Any]] | None,
) -> list[Entry]:
    """`resolve` makes a config from a method's name and further bindings."""
    if not methods:
        raise UserError("Name at least one method in --methods.")
    bindings = _bindings(sweep) if sweep else [""]

    def entry(method: str, binding: str) -> Entry:
        leader = entry("mgtl", binding) if method == "random" else None
        return Entry(method, binding, resolve(method, binding), leader)

    found = []
    for method in dict.fromkeys(methods):
        own = [entry(method, binding) for binding in bindings]
        settings = [[one.config.values, one.leader and one.leader.config.values] for one in own]
        found += own if any(one != settings[0] for one in settings) else [entry(method, "")]
    if sweep and not any(one.binding for one in found):
        raise UserError(f"None of these methods changes with {bindings[0].partition('=')[0]}.")
    return found


def _bindings(sweep: str | Mapping[str, Sequence[Any]]) -> list[str]:
    try:
        if isinstance(sweep, str):
            name, _, text = sweep.partition("=")
            sweep = {name.strip(): ast.literal_eval(f"[{text}]")}
        ((name, values),) = sweep.items()
        values = [one.item() if hasattr(one, "item") else one for one in values]
        bindings = list(dict.fromkeys(f"{name}={value!r}" for value in values))
    except ValueError, SyntaxError, TypeError:
        bindings = []
    if len(bindings) < 2:
        raise UserError("--sweep takes one setting and its values, as in Game.threshold=0.3,0.5.")
    if name.rpartition("/")[2].partition(".")[0] in FIXED:
        raise UserError(f"{name} cannot be swept: all its values need the same rows and device.")
    return bindings
