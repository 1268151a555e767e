"""Figures and users' text as people read them."""

from collections.abc import Mapping


def figure(name: str, value: float | None) -> str:
    """A metric or a cost, to the precision that its kind deserves."""
    if value is None:
        return "–"
    if name in ("bytes", "collect_bytes"):
        return size(value)
    if name in ("rounds", "iterations", "messages"):
        return f"{value:,.0f}"
    if name.endswith("_db") or name == "seconds":
        return f"{value:.2f}"
    return f"{value:.4f}" if name == "log_likelihood" else number(value)


def number(value: float, digits: int = 3) -> str:
    """To this many significant digits, but 101,323 rather than 1.01e+05."""
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e12 else f"{value:,.{digits}g}"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= 0.9995 * scale:
            return f"{count / scale:.3g} {unit}"
    return f"{count:.0f} B"


def rows_sentence(used: int, skipped: Mapping[str, int]) -> str:
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in skipped.items())
    return f"{used:,} rows used, {sum(skipped.values()):,} skipped" + (f" ({reasons})." if reasons else ".")


def range_sentences(ranges: Mapping[str, tuple[float, float]]) -> list[str]:
    """The columns' ranges on one line, so that a stray value or a wrong unit catches the eye."""
    spans = [f"{name} {low:,.6g} to {high:,.6g}" for name, (low, high) in ranges.items()]
    return [f"Ranges: {'; '.join(spans)}."] if spans else []


def printable(text: str) -> str:
    """Without the control characters that a terminal or an XML reader would act on."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
