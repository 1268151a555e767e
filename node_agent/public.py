"""The names that a plug-in needs. On a device, which has no orchestrator, `import consensor` gives these."""

from node_agent.algorithm import BatchAlgorithm, BatchReport, Broadcast, Message, NodeAlgorithm, Report
from node_agent.cooperation.ring import TokenAlgorithm
from node_agent.cooperation.tree import Payload, TreeAlgorithm
from node_agent.custom_problem import CustomProblem, SumOfCosts
from node_agent.errors import InputError, RunError
from node_agent.status import Status

__all__ = [
    "BatchAlgorithm",
    "BatchReport",
    "Broadcast",
    "CustomProblem",
    "InputError",
    "Message",
    "NodeAlgorithm",
    "Payload",
    "Report",
    "RunError",
    "Status",
    "SumOfCosts",
    "TokenAlgorithm",
    "TreeAlgorithm",
]
