"""What readers call the metrics and costs, and how each is best drawn."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

_WORD = r"[^\W\d_]+"
_TITLES = {
    "msd_db": "MSD (dB)",
    "msd_theory_db": "predicted MSD (dB)",
    "msd_central_db": "centralised MSD (dB)",
    "msd_steady_db": "steady MSD (dB)",
    "rmse": "RMSE",
    "reference_gap": "gap to centralised",
    "log_likelihood": "log-likelihood",
    "mse_vm": "MSE of magnitudes",
    "mse_va": "MSE of angles",
    "collect_bytes": "bytes to collect",
    "airtime_s": "airtime (s)",
    "lifetime_s": "lifetime (s)",
}

MEANINGS = {
    "msd_db": "MSD is the mean squared distance of the live nodes' estimates from the truth or, where that "
    "is unknown, from the centralised answer.",
    "reference_gap": "The gap is the largest difference between any live node's estimate and the "
    "centralised one, on the data of the nodes that it can reach.",
    "log_likelihood": "The log-likelihood is the mean for a row; higher is better.",
    "loss": "The loss is the sum of the nodes' costs at the estimate.",
    "bytes": "Bytes include headers and retries, and count a broadcast once.",
    "collect_bytes": "Bytes to collect are what it would take to send every reading to one node instead.",
}


def title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))


def heading(name: str) -> str:
    return title(name)[:1].upper() + title(name)[1:]


def is_logarithmic(name: str) -> bool:
    """Whether the metric spans many orders of magnitude, and is never negative."""
    return name in ("reference_gap", "tracking_gap", "disagreement", "cost") or name.startswith("mse_")


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{count:,.0f} {noun if round(count) == 1 else plural or f'{noun}s'}"


def listed(names: Sequence[str], most: int = 4) -> str:
    """Such as "a, b and c", or "a, b and 12 more"."""
    shown = [*names[: most - 1], f"{len(names) - most + 1:,} more"] if len(names) > most else list(names)
    return " and ".join([", ".join(shown[:-1]), shown[-1]]) if len(shown) > 1 else "".join(shown)


def shortened(ids: Sequence[str], most: int = 14) -> list[str]:
    """Short labels that still differ. They leave out the words that all share, and then their middles."""
    if len(ids) < 2 or max(map(len, ids)) <= most:
        return clipped(ids, most)
    shared = set.intersection(*(set(re.findall(_WORD, one)) for one in ids))
    gapped = (re.sub(_WORD, lambda word: "…" if word[0] in shared else word[0], one) for one in ids)
    labels = [re.sub(r"[\W_]*…[\W_]*", "…", one) for one in gapped]
    return clipped(labels if "…" not in labels and len(set(labels)) == len(set(ids)) else ids, most)


def clipped(ids: Sequence[str], most: int) -> list[str]:
    """Without their middles, as far as they still differ."""
    for keep in range(most, max(map(len, ids), default=0)):
        head = keep // 3
        labels = [one if len(one) <= keep else f"{one[:head]}…{one[head + 1 - keep :]}" for one in ids]
        if len(set(labels)) == len(set(ids)):
            return labels
    return list(ids)


def merged(notes: Iterable[tuple[str, str]], alike: bool = False) -> list[str]:
    """Each note once, after all who made it. With `alike`, one stands for all with other figures."""
    variants: dict[tuple[str, str], dict[str, None]] = {}
    for owner, note in notes:
        form = re.sub(r"-?\d+([,.] ?\d+)*(e[-+]?\d+)?", "", note) if alike else note
        variants.setdefault((owner, form), {})[note] = None
    owners: dict[str, list[str]] = {}
    for (owner, _), (first, *others) in variants.items():
        owners.setdefault(f"{first} (And {len(others):,} more like it.)" if others else first, []).append(
            owner
        )
    return [f"{listed(own, 8)}: {note}" for note, own in owners.items()]


def dated(date: str) -> str:
    """A sentence, from a date in ISO 8601; nothing for results that have none."""
    if not date:
        return ""
    when = datetime.fromisoformat(date)
    return f"Run on {when.day} {when:%B %Y at %H:%M %Z}".strip() + "."
