"""`consensor list`."""

from collections.abc import Mapping
from pathlib import Path


def command() -> None:
    """List the bundled scenarios, studies and algorithms."""
    from node_agent import registry
    from orchestrator import problem_registry, studies
    from orchestrator.scenario import loading

    def descriptions(files: Mapping[str, Path]) -> dict[str, str]:
        return {name: loading.read_toml(path).get("description", "") for name, path in files.items()}

    _section("Scenarios (consensor run NAME)", descriptions(loading.bundled()))
    _section("Studies (consensor study NAME)", studies.descriptions())
    algorithms = registry.installed()
    for kind in problem_registry.kinds():
        problem = problem_registry.select(kind) or problem_registry.find(kind)
        summaries = {
            name: registry.summary(one)
            for name, one in algorithms.items()
            if one.problem == (problem.family or kind)
        }
        default = problem.default_algorithm or next(iter(summaries), None)
        _section(f"Algorithms for {kind} problems (default: {default})", summaries)


def _section(title: str, rows: Mapping[str, str]) -> None:
    print(title)
    for name, text in rows.items():
        print(f"  {name:<24}{text}")
    print()
