"""Which folder a run trains in, and which it ends in."""

from contextlib import AbstractContextManager
from functools import partial

from mgtl_tf.paths import is_url
from mgtl_tf.runs import migrations, remote
from mgtl_tf.runs.config import Config
from mgtl_tf.runs.folder import RunFolder
from mgtl_tf.runs.identity import Identity


class Home:
    """The `folder` is the `destination`, unless that is a URL where the run is not yet finished.
    Then it is the default local one, whose name starts with `prefix`."""

    def __init__(self, config: Config, prefix: str, data: dict[str, str]) -> None:
        self.config, self.identity = config, Identity(config.values, data)
        given = config.settings.run_dir
        self.folder = self.destination = RunFolder(given) if given else self._default(prefix)
        if is_url(self.destination.path):
            self.destination.check(partial(self._changes, self.destination))
            if not self.destination.metrics.exists():
                self.folder = self._default(prefix)

    def claim(self) -> AbstractContextManager:
        return self.folder.claim(partial(self._changes, self.folder))

    def begin(self, export: int | None = None) -> None:
        self.folder.begin(self.identity, self.config.as_gin, export)
        if self.destination is not self.folder:
            remote.reserve(self.folder, self.destination)

    def finish(self) -> RunFolder:
        if self.destination is not self.folder:
            # A bucket has no lock, so another run may have ended there meanwhile.
            self.destination.check(partial(self._changes, self.destination))
            if not self.destination.metrics.exists():
                remote.upload(self.folder, self.destination)
        return self.destination

    def _default(self, prefix: str) -> RunFolder:
        unfinished = migrations.unfinished_folder(prefix, self.config, dict(self.identity.data))
        return unfinished or RunFolder.named_after(prefix, self.identity)

    def _changes(self, folder: RunFolder) -> list[str]:
        return migrations.as_begun(folder).changes(self.config, dict(self.identity.data))
