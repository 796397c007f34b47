"""What makes a run that run. The same command finds its folder by this, and another is refused."""

import hashlib
import json
from collections.abc import Mapping
from typing import NamedTuple


class Identity(NamedTuple):
    settings: Mapping[str, str]  # a config's values
    data: Mapping[str, str]  # fingerprints, by role

    @property
    def digest(self) -> str:
        return hashlib.sha256(
            json.dumps(list(map(dict, self)), sort_keys=True).encode()
        ).hexdigest()

    def changes_to(self, now: Identity) -> list[str]:
        """In words."""
        settings = [
            f"{name.rpartition('/')[2]} was {self.settings.get(name, 'unset')} and is now "
            f"{now.settings.get(name, 'unset')}"
            for name in _differing(self.settings, now.settings)
        ]
        data = [f"the {role} has other contents" for role in _differing(self.data, now.data)]
        return list(dict.fromkeys(settings)) + data


def _differing(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Changed values come first: names come and go only as a result of those."""
    names = [name for name in before.keys() | now.keys() if before.get(name) != now.get(name)]
    return sorted(names, key=lambda name: (name not in before or name not in now, name))
