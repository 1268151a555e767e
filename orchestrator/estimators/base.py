"""What the scikit-learn estimators share: sorting rows to nodes, one run, and its costs."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from node_agent.arrays import Floats, Plain
from node_agent.data.tables.header import listing
from node_agent.errors import InputError, RunError
from node_agent.status import Status
from orchestrator import api
from orchestrator.common.limits import MAX_NODES
from orchestrator.core.observer import Listener
from orchestrator.core.results import AlgorithmResult
from orchestrator.figures.choosing import is_central
from orchestrator.scenario.in_memory import AlgorithmChoice

if TYPE_CHECKING:
    from networkx import Graph

try:
    from sklearn.base import BaseEstimator
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import check_random_state
except ImportError as error:
    raise ImportError(
        "the estimators need scikit-learn: install Consensor with its extra `sklearn`"
    ) from error

DEFAULT_NODES = 10

NetworkChoice: TypeAlias = "str | Plain | Graph | None"
Seed: TypeAlias = int | np.random.RandomState | None


class _AnswerOnly(Listener):
    wants_history = False


class DistributedEstimator(BaseEstimator):  # type: ignore[misc]
    """After `fit`, `bytes_`, `messages_` and `rounds_` are the run's costs, `collect_bytes_` is what sending
    every row to one node would have cost, and `result_` is the `AlgorithmResult`, scored only at its end."""

    algorithm: AlgorithmChoice
    network: NetworkChoice
    faults: Plain | None
    on: str
    random_state: Seed

    def _run(self, problem: Plain, rows: Floats, nodes: ArrayLike | None) -> AlgorithmResult:
        columns = [f"x{index + 1}" for index in range(rows.shape[1])]
        # Any finite number is a reading here, as it is to scikit-learn.
        problem = {"columns": columns, "valid": {"*": (-1e308, 1e308)}, **problem}
        scenario = {
            "seed": int(check_random_state(self.random_state).randint(2**31)),
            "problem": problem,
            "faults": self.faults or {},
        }
        data = self._by_node(rows, nodes)
        run = api.run(
            scenario,
            self.on,
            data=data,
            network=self.network,
            algorithms=[self.algorithm],
            listener=_AnswerOnly(),
        )
        result = run[0]
        if run.interrupted:
            raise KeyboardInterrupt
        if not result.estimate or result.status in (Status.DIVERGED, Status.FAILED):
            raise RunError(f"{result.label} ended as {result.status}. {' '.join(result.notes)}")
        if result.status in (Status.BUDGET, Status.STALLED) or result.parts > 1 or result.uncovered:
            split = f" The network is in {result.parts} parts." if result.parts > 1 else ""
            said = f"{result.label} ended as {result.status}.{split} {' '.join(result.notes)}"
            warnings.warn(said, ConvergenceWarning, stacklevel=3)
        elif not is_central(result) and (
            lost := [node for node in data if node not in result.node_estimates]
        ):
            said = f"The fit lacks the rows of nodes that are dead: {listing(lost)}."
            warnings.warn(said, ConvergenceWarning, stacklevel=3)
        return result

    def _keep_costs(self, results: Sequence[AlgorithmResult]) -> None:
        self.result_ = results[0]
        self.bytes_ = sum(result.bytes for result in results)
        self.messages_ = sum(result.messages for result in results)
        self.rounds_ = sum(result.rounds for result in results)
        self.collect_bytes_ = results[0].collect_bytes

    def _by_node(self, rows: Floats, nodes: ArrayLike | None) -> dict[str, Floats]:
        """Without `nodes`, the rows are shared out in equal runs, over as many nodes as the network has."""
        if nodes is None:
            ids = getattr(self.network, "nodes", None) or range(self._default_size(len(rows)))
            return dict(zip(map(str, ids), np.array_split(rows, len(ids)), strict=True))
        owners = _ids_of(nodes, len(rows))
        names, counts = np.unique(owners, return_counts=True)
        places = names.searchsorted(owners).astype(np.min_scalar_type(len(names)))  # sorted in linear time
        parts = np.split(rows.take(np.argsort(places, kind="stable"), axis=0), np.cumsum(counts)[:-1])
        return dict(zip(map(str, names.tolist()), parts, strict=True))

    def _default_size(self, rows: int) -> int:
        asked = self.network.get("nodes") if isinstance(self.network, Mapping) else None
        if isinstance(asked, int | np.integer) and 0 < asked <= MAX_NODES:
            return int(asked)
        return min(DEFAULT_NODES, rows)


def _ids_of(nodes: ArrayLike, rows: int) -> np.ndarray:
    """Numbers or text. An id may be a tuple, as those of networkx's lattices are."""
    ids = (
        np.fromiter(nodes, object)
        if isinstance(nodes, list) and nodes and type(nodes[0]) is tuple
        else np.asarray(nodes)
    )
    if ids.shape != (rows,):
        raise InputError(f"nodes: expected one id for each of {rows:,} rows, got shape {ids.shape}")
    if ids.dtype == object:
        import pandas

        lacking, ids = pandas.isna(ids), np.array(list(map(str, ids)))
    else:
        lacking = ids != ids
    if lacking.any():
        raise InputError("nodes: some rows have no id")
    return ids
