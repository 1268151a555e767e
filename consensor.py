"""Estimation without a centre: run scenarios and studies, and read their results.

import consensor
print(consensor.run("demo")["tree-em"].metrics)
"""

from node_agent.algorithm import BatchAlgorithm, Broadcast, Message, NodeAlgorithm, Report
from node_agent.errors import InputError, RunError
from node_agent.version import __version__
from orchestrator.api import load_results, run

__all__ = [
    "BatchAlgorithm",
    "Broadcast",
    "InputError",
    "Message",
    "NodeAlgorithm",
    "Report",
    "RunError",
    "__version__",
    "load_results",
    "run",
]
