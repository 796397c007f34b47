"""What reaches users without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in files, flags or bindings. Its message names the cause and the fix."""


class DataWarning(UserWarning):
    """Rows were scored, but something about them makes the scores doubtful."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that helps with a misspelt `name`."""
    known = list(known)
    if close := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Found: {', '.join(map(repr, known[:12]))}{', …' if len(known) > 12 else ''}."
