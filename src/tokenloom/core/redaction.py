"""Keep the credentials in URLs out of manifests, states and messages.

A credential is a URL's login (what comes before `@`), or the query of a web URL, which may be a
signature. `take_credentials` removes them where a URL enters, and only a request looks them up
again. `redact` cleans text that may still quote one.
"""

import re
from typing import NamedTuple
from urllib.parse import unquote

SCHEME = r"[a-zA-Z][\w+.:-]*://"
AZURE = ("abfs", "abfss", "az")
"""In the URLs of these schemes, what comes before `@` is the container, and no login."""


def _login(ends: str = "") -> str:
    """Return the pattern of a login and its `@`. `ends` are characters that it cannot contain."""
    s3_keys = rf"(?:(?<=\bs3://)|(?<=\bs3a://))[^/:@{ends}]+:[^@{ends}]+"
    # A password may contain / ? or #, unless the URL could then be read as host:port/path.
    with_password = r"[^/:@?#\[\s]*:(?![0-9]*[/?#])[^@\s]+"
    after_azure = "|".join(rf"(?<=\b{scheme}://)" for scheme in AZURE)
    container = rf"(?i:{after_azure})[\w$-]+@"
    return rf"(?!{container})((?:{s3_keys}|{with_password})(?:@[^/@?#\s]*)*|[^/?#{ends}]*)@"


_URL = re.compile(rf"(?s)({SCHEME})(?:{_login()})?(.*)")
_LOGIN_IN_TEXT = re.compile("(://?)" + _login(ends=r"\s"))  # `Path` turns :// into :/
_QUERY_IN_TEXT = re.compile(r"""(?i)(\bhttps?:/[^\s?]*)\?[^\s'"]*[^\s'":.,]""")


class Secret(NamedTuple):
    login: str = ""
    """`name:password`, as it was written."""
    query: str = ""


SECRETS: dict[str, Secret] = {}
"""The credentials taken so far, by the URL prefix that they are for."""


def take_credentials(url: str) -> str:
    """Return the URL without its credentials, and remember them for `secret_for`."""
    if not (parts := _URL.match(url)):
        return url
    scheme, login, rest, query = parts[1].lower(), parts[2] or "", parts[3], ""
    if scheme in ("http://", "https://"):
        rest, _, query = rest.partition("?")
    if login:
        SECRETS[scheme + rest.split("/")[0]] = Secret(login)
    if query:
        SECRETS[scheme + rest.removesuffix("/manifest.json").rstrip("/")] = Secret(login, query)
    return scheme + rest.rstrip("/")


def secret_for(url: str) -> Secret:
    """Return the credentials that were given for the longest prefix of the URL."""
    while SECRETS and "://" in url:
        if url in SECRETS:
            return SECRETS[url]
        url = url.rpartition("/")[0]
    return Secret()


def redact(text: str, *, from_library: bool = False) -> str:
    """Remove the credentials of each URL in `text`. Do this before truncating the text.

    A library may also quote a secret apart from its URL, so in its text every known secret is
    masked. Our own text is spared that, because a user name or query value can be a common word.
    """
    for login, query in list(SECRETS.values()) if from_library else []:
        values = [pair.partition("=")[2] for pair in query.split("&")]
        halves = [half for half in login.split(":", 1) if len(half) > 3]
        for secret in (login, query, *halves, *(value for value in values if len(value) > 7)):
            for spelling in {secret, unquote(secret)} - {""}:
                text = text.replace(spelling, "***")
    return _QUERY_IN_TEXT.sub(r"\1", _LOGIN_IN_TEXT.sub(r"\1", text))
