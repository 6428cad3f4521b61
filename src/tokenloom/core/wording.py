"""Numbers as people read them."""

from collections.abc import Mapping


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
