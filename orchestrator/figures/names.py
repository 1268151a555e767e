"""What readers call the metrics and costs, and how each is best drawn."""

from collections.abc import Sequence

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
    "airtime_s": "airtime (s)",
    "lifetime_s": "lifetime (s)",
}

MEANINGS = {
    "msd_db": "MSD is the mean squared distance of the live nodes' estimates from the truth.",
    "reference_gap": "The gap is the largest difference between any live node's estimate and the "
    "centralised one, on the data of the nodes that it can reach.",
    "log_likelihood": "The log-likelihood is the mean for a row; higher is better.",
    "bytes": "Bytes include headers and retries, and count a broadcast once.",
}


def title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))


def heading(name: str) -> str:
    return title(name)[:1].upper() + title(name)[1:]


def is_logarithmic(name: str) -> bool:
    """Whether the metric spans many orders of magnitude, and is never negative."""
    return name in ("reference_gap", "disagreement", "cost") or name.startswith("mse_")


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}" + "s" * (round(count) != 1)


def listed(names: Sequence[str], most: int = 4) -> str:
    """Such as "a, b and c", or "a, b and 12 more"."""
    shown = [*names[: most - 1], f"{len(names) - most + 1:,} more"] if len(names) > most else list(names)
    return " and ".join([", ".join(shown[:-1]), shown[-1]]) if len(shown) > 1 else "".join(shown)
