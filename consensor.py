"""Estimation without a centre. These are the public names.

import consensor
print(consensor.run("demo")["tree-em"].metrics)
"""

import importlib
from typing import TYPE_CHECKING, Any

from node_agent import public
from node_agent.public import *  # noqa: F403
from node_agent.version import __version__ as __version__

if TYPE_CHECKING:
    from node_agent.agent.embedded import Agent as Agent
    from node_agent.algorithms.mixture import Mixture as Mixture
    from orchestrator.api import load_results as load_results
    from orchestrator.api import run as run
    from orchestrator.conformance import check_conformance as check_conformance
    from orchestrator.estimators.grid import GridEstimator as GridEstimator
    from orchestrator.estimators.linear import DistributedLinearRegression as DistributedLinearRegression
    from orchestrator.estimators.mixture import DistributedGaussianMixture as DistributedGaussianMixture
    from orchestrator.studies.api import study as study
    from orchestrator.studies.folder import load_study as load_study
    from orchestrator.watch import live_view as live_view

#: Each of these is imported when it is first used, since some need libraries that are slow or optional.
_HOMES = {
    "Agent": "node_agent.agent.embedded",
    "DistributedGaussianMixture": "orchestrator.estimators.mixture",
    "DistributedLinearRegression": "orchestrator.estimators.linear",
    "GridEstimator": "orchestrator.estimators.grid",
    "Mixture": "node_agent.algorithms.mixture",
    "check_conformance": "orchestrator.conformance",
    "live_view": "orchestrator.watch",
    "load_results": "orchestrator.api",
    "load_study": "orchestrator.studies.folder",
    "run": "orchestrator.api",
    "study": "orchestrator.studies.api",
}
# The estimators are left out, so that `import *` needs no extra.
__all__ = [*public.__all__, *(name for name in _HOMES if not name.startswith("Distributed"))]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'consensor' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted([*public.__all__, *_HOMES, "__version__"])
