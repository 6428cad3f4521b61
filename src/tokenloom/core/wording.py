"""Numbers as people read them."""

import re
from collections.abc import Mapping
from fractions import Fraction


def _scaled(number: float, units: list[str]) -> str:
    for unit in units:
        if number < 999.5 or unit == units[-1]:
            break
        number /= 1000
    return f"{number:.0f}{unit}" if unit == units[0] or number >= 99.95 else f"{number:.1f}{unit}"


def size(bytes_: float) -> str:
    return _scaled(bytes_, [" bytes", " kB", " MB", " GB", " TB", " PB"])


def amount(number: float) -> str:
    return _scaled(number, ["", "k", "M", "B", "T"])


def parse_amount(text: str) -> int | None:
    """Read a whole number as people type it: 5000, 5,000, 1e9, 500M or 1.5B. Else return None."""
    pattern = r"(?i)(\d{1,3}(?:[,_]\d{3})+|\d{1,20}(?:\.\d{1,12})?(?:e\d\d?)?) ?([kmbgt]?)"
    if not (found := re.fullmatch(pattern, text.strip())):
        return None
    power = {"": 0, "k": 1, "m": 2, "b": 3, "g": 3, "t": 4}[found[2].lower()]
    number = Fraction(re.sub("[,_]", "", found[1])) * 1000**power
    return int(number) if number.denominator == 1 else None


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def by_reason(counts: Mapping[str, int]) -> str:
    """Format counts as `3 (empty: 2, broken JSON: 1)`."""
    reasons = ", ".join(f"{reason}: {number:,}" for reason, number in counts.items())
    return f"{sum(counts.values()):,}" + (f" ({reasons})" if counts else "")


def table(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"  {name:<{width}}  {value}" for name, value in rows.items())
