"""Replace e-mail addresses and public IP addresses with ones that are reserved for examples.

Every pattern does bounded work at each place, or stops at the next "@", so time is linear.
"""

import re
from ipaddress import ip_address, ip_network

EMAIL, IPV4, IPV6 = "email@example.com", "192.0.2.1", "2001:db8::1"

# Latin, Greek and Cyrillic. In scripts without spaces, an address would swallow its sentence.
_LETTERS = "A-Za-zÀ-ÖØ-öø-ɏ\u0386-\u052f\u1e00-\u1eff"
_DOMAIN = re.compile(
    rf"@(?!v?[0-9]+\.[0-9])(?:[{_LETTERS}0-9-]{{1,63}}+\.){{1,16}}"  # but not react@16.0.x
    rf"(xn--[a-z0-9-]{{1,59}}|[{_LETTERS}]{{2,63}})"
)
_MAILBOX_BACKWARDS = re.compile(rf"[{_LETTERS}0-9_%+-][{_LETTERS}0-9._%+'-]*")
_FILE_TYPES = frozenset(("png", "jpg", "jpeg", "gif", "svg", "webp", "avif", "css", "js"))

# A search is fast only if its pattern starts with a fixed character, so a hint goes first.
_IPV4_HINT = re.compile(r"\.[0-9]{1,3}\.[0-9]{1,3}\.[0-9]")
_IPV4 = re.compile(r"\b(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}\b(?!\.\d)", re.ASCII)
_IPV6_HINT = re.compile(r":(?<=[23][0-9a-fA-F]{3}:)[0-9a-fA-F]{0,4}:")
_IPV6 = re.compile(
    r"""\b(?<![0-9a-f]{4}:)(?!\d{4}::)  # not inside a fingerprint, nor a slice like a[2000::2]
    [23][0-9a-f]{3}
    (?: (?::G){5}:V4 | (?::G){7} | (?::G){0,6}::(?:(?:G:){0,4}V4|G(?::G){0,5})? )(?!\w)
    """.replace("G", "[0-9a-f]{1,4}").replace("V4", r"\d{1,3}(?:\.\d{1,3}){3}"),
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_BEFORE_VERSION = re.compile(
    r"""(?: (?: (?i:(?<![a-z])(?:versions?|ver|v|releases?|build|firmware|revision|rev|patch
                                |sections?|chapter|clause|paragraph)) | Version | § )
            (?:\ (?:is|was|number|to))? [ \t"'`:=.(>_*]{0,5}
          | \w[=~<>]= | [A-Za-z]- | (?<![\w/.])[A-Z][A-Za-z]{1,19}/   # pip, files, user agents
        )\Z""",
    re.VERBOSE,
)
_AFTER_VERSION = re.compile(
    r"[-.+~](?:alpha|beta|rc|dev|post|pre|snapshot|final|release|tar|tgz|zip|jar|exe|dll)(?![a-z])",
    re.IGNORECASE,
)

# IANA's special-purpose ranges, and multicast. `is_global` differs between releases of Python.
_NOT_PUBLIC = {
    version: [ip_network(network) for network in networks.split()]
    for version, networks in {
        4: """0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12
        192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24
        203.0.113.0/24 224.0.0.0/3""",
        6: "2001:2::/48 2001:10::/28 2001:20::/28 2001:db8::/32 3000::/4",
    }.items()
}


def mask_pii(text: str) -> str:
    if "@" in text:
        text = _mask_emails(text)
    if ":" in text and _IPV6_HINT.search(text):
        text = _IPV6.sub(lambda found: IPV6 if _is_public(found[0]) else found[0], text)
    return _IPV4.sub(_mask_ipv4, text) if _IPV4_HINT.search(text) else text


def _mask_emails(text: str) -> str:
    parts, copied, searched = [], 0, 0
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        backwards = _MAILBOX_BACKWARDS.match(text[searched:at][::-1])
        mailbox = backwards[0][::-1].rpartition("..")[2].lstrip(".'") if backwards else ""
        searched = at
        is_remote = mailbox == "git" and text.startswith((":", "/"), domain.end())
        if mailbox and not is_remote and domain[1].lower() not in _FILE_TYPES:
            parts += [text[copied : at - len(mailbox)], EMAIL]
            copied = searched = domain.end()
    return "".join([*parts, text[copied:]])


def _mask_ipv4(found: re.Match[str]) -> str:
    text, start = found.string, found.start()
    stays = (
        not _is_public(found[0])
        or _BEFORE_VERSION.search(text, max(0, start - 24), start)
        or _AFTER_VERSION.match(text, found.end())
    )
    return found[0] if stays else IPV4


def _is_public(candidate: str) -> bool:
    try:
        address = ip_address(candidate)
    except ValueError:
        return False
    return not any(address in network for network in _NOT_PUBLIC[address.version])
