"""Where public data sets live, and how they get there."""

import os
from pathlib import Path

import pooch

CONNECT_SECONDS, READ_SECONDS = 5, 60


def data_root() -> Path:
    """`QTORCH_DATA`, or the user's cache folder."""
    return Path(os.environ.get("QTORCH_DATA") or pooch.os_cache("qtorch")).expanduser()


def fetch(url: str, path: Path, checksum: str | None = None) -> Path:
    """Download to `path` unless it exists. A partial or altered download is never kept.

    `checksum` is "md5:..." or "sha256:...". A file that the user put there is not held to it, since
    mirrors pack the same data differently; callers validate what they parse.
    """
    if path.exists():
        return path
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=(CONNECT_SECONDS, READ_SECONDS))
    try:
        pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
        raise FileNotFoundError(
            f"could not download {url} ({cause}). Put that file at {path}, or set QTORCH_DATA to a "
            "folder that has it."
        ) from error
    return path
