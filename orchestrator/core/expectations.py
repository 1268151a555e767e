"""`[expect]`: bounds that turn a scenario into a test."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from node_agent.status import Status
from orchestrator.common.section import suggest
from orchestrator.scenario.loading import Scenario
from orchestrator.scenario.schema import Bound, Expectations

if TYPE_CHECKING:
    from orchestrator.core.results import AlgorithmResult

COSTS = (
    "rounds",
    "iterations",
    "messages",
    "bytes",
    "collect_bytes",
    "seconds",
    "joules",
    "airtime_s",
    "lifetime_s",
)


def unknown_names(scenario: Scenario, metrics: Iterable[str]) -> list[str]:
    known, problems = [*metrics, *COSTS, "status"], []
    tables = {f"algorithms[{index}].expect": entry.expect for index, entry in enumerate(scenario.entries, 1)}
    for where, table in {"expect": scenario.spec.expect, **tables}.items():
        for name, wanted in table.items():
            if name not in known and not scenario.open_metrics:
                problems.append(f"{where}.{name}: unknown metric; {suggest(name, known)}")
            elif name == "status" and wanted not in list(Status):
                problems.append(f"{where}.status: unknown status {wanted!r}; {suggest(str(wanted), Status)}")
            elif name != "status" and (isinstance(wanted, str) or wanted == Bound()):
                problems.append(f"{where}.{name}: expected a bound, such as {{ max = 1e-6 }}")
    return problems


def failures(result: "AlgorithmResult", expect: Expectations) -> list[str]:
    """What did not hold. A run that ends badly or with no answer fails, unless a bad status is expected."""
    found = []
    if "status" in expect and result.status != expect["status"]:
        found.append(f"status is {result.status}, not {expect['status']}")
    elif "status" not in expect and not result.status.sound:
        found.append(f"status is {result.status}")
    if result.status.sound and result.unscored:
        found.append(f"{result.unscored:,} live nodes had no estimate; raise `rounds`")
    if result.status.sound and result.uncovered:
        found.append(
            f"{result.uncovered:,} live nodes held an estimate of other nodes than those they can reach; "
            "raise `rounds`"
        )
    for name, bound in expect.items():
        if isinstance(bound, str):
            continue
        value = getattr(result, name) if name in COSTS else result.metrics.get(name)
        if value is None:
            found.append(f"{name} was not measured in this run")
        elif result.unscored and not result.status.sound and name not in COSTS:
            found.append(f"{name} leaves out {result.unscored} live nodes that had no estimate")
        elif bound.max is not None and value > bound.max:
            found.append(f"{name} is {value:.6g}, above {bound.max:g}")
        elif bound.min is not None and value < bound.min:
            found.append(f"{name} is {value:.6g}, below {bound.min:g}")
    return found
