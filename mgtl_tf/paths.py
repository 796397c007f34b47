"""Paths that users give: local ones, and URLs of a bucket or of HDFS."""

import re
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from upath import UPath

from mgtl_tf.errors import UserError

type Place = str | PathLike | UPath
DRIVERS = {"s3": "s3fs", "gs": "gcsfs", "hdfs": "pyarrow"}
URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):[/\\]+([^/]*@)?")


def is_url(given: Place) -> bool:
    return bool(URL.match(str(given)))


def as_path(given: Place) -> Path:
    """For a URL it is a `UPath`, which has `Path`'s methods, but which only fsspec can open."""
    if not (url := URL.match(str(given))):
        return local_path(given)
    scheme = url[1].lower()
    if url[2]:  # it would be stored in config.gin, so the message does not repeat it either
        raise UserError(f"Leave the credentials out of the {scheme}:// URL. Set them as usual.")
    if scheme not in DRIVERS:
        known = ", ".join(f"{name}://" for name in DRIVERS)
        raise UserError(f"{given} is a URL of another kind than {known}. Use a local copy.")
    try:
        path: Any = UPath(scheme + str(given)[len(scheme) :])
        forget_listings(path)
        path.stat()  # so that a store that cannot be reached is not taken for an empty one
    except FileNotFoundError:
        pass
    except ImportError:
        raise UserError(f"To use {given}: pip install {DRIVERS[scheme]}") from None
    except Exception as error:  # each driver lets its client's own errors through
        raise UserError(f"Cannot reach {given}: {error}") from None
    return path


def local_path(given: Any) -> Path:
    """Refuses a URL, which `Path` would take for a folder named `gs:`."""
    if url := URL.match(str(given)):
        name = str(given)[url.end() :]  # without any credentials
        raise UserError(f"{name} is given as a URL, but has to be local. Use a local copy.")
    return Path(fspath(given)).expanduser()


def forget_listings(path: Path) -> None:
    """fsspec remembers a store's folders as it first listed them."""
    if isinstance(path, UPath):
        path.fs.invalidate_cache()
