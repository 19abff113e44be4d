"""Requirements that are given by URL, whose content may be replaced from one night to the next."""

import hashlib
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from npumatrix.base.errors import SetupError
from npumatrix.messages import devices as messages

_SECONDS_OF_SILENCE = 60


def url_in(requirement: str) -> str:
    """Return the URL of a requirement such as "name @ URL", or nothing."""
    found = re.search(r"[a-z][\w+]*://\S+", requirement)
    return found[0].rstrip(";") if found else ""


def is_replaceable(requirement: str) -> bool:
    """Return whether this is a download that no hash pins."""
    url = urlsplit(url_in(requirement))
    return url.scheme in ("http", "https") and "sha256=" not in url.fragment


def versions_behind(requirements: Sequence[str]) -> list[str]:
    """Return a name for what each replaceable download is now."""
    return sorted(_version_behind(url_in(requirement)) for requirement in filter(is_replaceable, requirements))


def _version_behind(url: str) -> str:
    import requests  # slow to import, and seldom needed

    file_name = urlsplit(url).path.rpartition("/")[2]
    digest = hashlib.sha256()
    try:
        with requests.get(url, stream=True, timeout=_SECONDS_OF_SILENCE) as response:
            response.raise_for_status()
            # An ETag spares the download. A date would not do: it may be the same for two builds.
            if etag := response.headers.get("ETag"):
                digest.update(etag.encode())
            else:
                for chunk in response.iter_content(1 << 20):
                    digest.update(chunk)
    except requests.RequestException as error:
        raise SetupError(messages.DOWNLOAD_UNCHECKED(file=file_name, error=error)) from None
    return f"{file_name}@{digest.hexdigest()[:16]}"
