"""Studies: a scenario over a grid of its keys, with trials, confidence intervals and a comparison."""

from pathlib import Path

THESIS = "thesis"


def bundled() -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parent / "bundled").glob("*.toml"))}


def descriptions() -> dict[str, str]:
    """One line for each bundled study."""
    from orchestrator.scenario.loading import read_toml

    sweeps = {name: read_toml(path).get("description", "") for name, path in bundled().items()}
    return {THESIS: "Rerun the sources' experiments, redraw their figures and test each claim", **sweeps}
