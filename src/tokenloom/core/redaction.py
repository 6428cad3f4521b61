"""Keep credentials out of messages."""

import re

LOGIN = r"[^/:@?#\[\s]*:(?![0-9]*[/?#])[^@\s]+(?:@[^/@?#\s]*)*"
"""A password may have / ? or # in it, unless the URL then has another valid reading."""
_TOLD_LOGIN = re.compile(rf"(://?){LOGIN}@")
_TOLD_QUERY = re.compile(r"""(\bhttps?:/[^\s?]*)\?[^\s'"]*[^\s'":.,]""")


def redact(message: str) -> str:
    """For a URL that was given where none belongs, and so never went through `strip_credentials`."""
    return _TOLD_QUERY.sub(r"\1", _TOLD_LOGIN.sub(r"\1", message))
