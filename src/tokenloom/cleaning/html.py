"""Extract the main text of a web page, without its menus, footers and scripts."""

import re
import warnings
from collections.abc import Callable
from functools import cache, partial

from tokenloom.core.records import Reject

MAX_TAGS = 200_000
"""Pages with more are dropped, since extraction takes more than linear time."""

_TAG = re.compile(r"<[a-zA-Z][a-zA-Z0-9:-]*+[\s/>]")
_ROOT = re.compile(r"<html[\s>]", re.IGNORECASE)


def main_text(library: str, page: str) -> str | Reject:
    """Return what `library` takes for the page's text. No page affects the result of another."""
    if not _TAG.search(page):
        return Reject("not HTML")
    if page.count("<") > MAX_TAGS:
        return Reject("page too large")
    if not _ROOT.search(page):  # trafilatura takes a fragment for no HTML at all
        page = "<html>" + page
    if _is_too_deep(page):
        return Reject("page nested too deeply")
    extract = _EXTRACTORS[library]()
    try:
        text = extract(page)
    except MemoryError:
        raise
    except Exception:
        return Reject("extraction failed")
    return text if text and not text.isspace() else Reject("no main text")


def _is_too_deep(page: str) -> bool:
    """Tell whether libxml2 gives up on the page, as it does at 256 open elements.

    trafilatura would then lose the rest without a word, and resiliparse can take minutes.
    """
    from lxml import etree

    parser = etree.HTMLParser(encoding="utf-8", collect_ids=False, remove_comments=True)
    etree.fromstring(page.encode(), parser)
    return bool(parser.error_log.filter_from_fatals())


@cache
def _trafilatura() -> Callable[[str], str | None]:
    with warnings.catch_warnings(action="ignore"):  # about proxies, for downloads that we never do
        from trafilatura import extract

    # FineWeb's settings, but for `deduplicate`, which remembers the pages that came before.
    return partial(extract, favor_precision=True, include_comments=False, deduplicate=False)


@cache
def _resiliparse() -> Callable[[str], str | None]:
    from resiliparse.extract.html2text import extract_plain_text

    return partial(extract_plain_text, main_content=True, alt_texts=False, comments=False)


_EXTRACTORS = {"trafilatura": _trafilatura, "resiliparse": _resiliparse}
