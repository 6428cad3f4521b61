"""Telling URLs from paths, and preparing them for use in this process and in workers."""

import re
from urllib.parse import unquote

from tokenloom.core.redaction import SCHEME, SECRETS, Secret, take_credentials

_SCHEME = re.compile(SCHEME)


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path and _SCHEME.match(path) is not None


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def strip_credentials(path: str) -> str:
    """Return a user's path or URL without credentials. A `file://` URL becomes a local path.

    So does SQLAlchemy's `sqlite:///relative.db` or `sqlite:////absolute.db`.
    """
    if path[:10].lower() == "sqlite:///":
        return path[10:]
    return unquote(path[7:]) if path[:7].lower() == "file://" else take_credentials(path)


class CredentialCarrier:
    """Pickle one with an object to bring the known credentials to the process that unpickles it."""

    def __reduce__(self) -> tuple[object, ...]:
        return _adopt, (SECRETS,)


def _adopt(secrets: dict[str, Secret]) -> CredentialCarrier:
    SECRETS.update(secrets)
    return CredentialCarrier()
