"""The mean of all nodes' rows. An estimate is that vector."""

from node_agent.algorithm import Report
from node_agent.arrays import Plain


def describe(data: Plain, report: Report) -> Plain:
    return {"mean": report.estimate.tolist()}
