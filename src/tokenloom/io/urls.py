"""URLs without their credentials.

A URL is passed through `strip_credentials` where it enters. All other code sees only the result, so a secret
cannot reach a manifest, a state or a message. Only a request looks it up again.
"""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from tokenloom.core.redaction import LOGIN

_PARTS = re.compile(r"(?s)(?P<scheme>[a-zA-Z][\w+.:-]*://)(?:(?P<user>[^/?#]*)@)?(?P<rest>.*)")
_WITH_LOGIN = re.compile(rf"(?s)([a-zA-Z][\w+.-]*://)({LOGIN})@(.*)")
_KEY_WITH_SLASHES = re.compile(r"(s3a?://)([^/:@]+:[^@]+)@(.*)")


class Secret(NamedTuple):
    user: str = ""
    """`name:password`, as it was written."""
    query: str = ""


SECRETS: dict[str, Secret] = {}
"""By the start of the URLs that they are for. Workers get a copy."""


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path and _PARTS.match(path) is not None


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def strip_credentials(path: str) -> str:
    """The path without a user, password or signed query. A `file://` URL becomes a local path."""
    if not (
        parts := _KEY_WITH_SLASHES.match(path) or _WITH_LOGIN.match(path) or _PARTS.match(path)
    ):
        return path
    scheme, user, rest = parts[1].lower(), parts[2], parts[3]
    if scheme == "file://":
        return unquote(path[len(scheme) :])
    rest, _, query = rest.partition("?") if is_web(scheme) else (rest, "", "")
    if user:
        SECRETS[scheme + rest.split("/")[0]] = Secret(user)
    if query:
        SECRETS[scheme + rest.removesuffix("/manifest.json").rstrip("/")] = Secret(
            user or "", query
        )
    return scheme + rest.rstrip("/")


def secret_for(url: str) -> Secret:
    while SECRETS and "://" in url:
        if url in SECRETS:
            return SECRETS[url]
        url = url.rpartition("/")[0]
    return Secret()


def scrubbed(text: str) -> str:
    """A library's message, without any secret that it may quote."""
    for user, query in SECRETS.values():
        values = [pair.partition("=")[2] for pair in query.split("&")]
        pieces = [piece for piece in user.split(":", 1) if len(piece) > 3]
        for secret in (user, query, *pieces, *(v for v in values if len(v) > 7)):
            for spelling in {secret, unquote(secret)} - {""}:
                text = text.replace(spelling, "***")
    return text


class CredentialCarrier:
    """Pickled with an object, it brings the secrets to the process that unpickles that."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, (SECRETS,)


def _adopt(secrets: dict[str, Secret]) -> CredentialCarrier:
    SECRETS.update(secrets)
    return CredentialCarrier()
