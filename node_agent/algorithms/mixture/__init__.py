"""Gaussian mixtures: the EM and variational algorithms, and the mathematics that they share.

A node's data are its `rows` (n, d) and the settings that all nodes share: `columns`, `components` (a
number, or "auto"), `mixing`, `starts` and `start` (None, or Gaussians as a table in the data's units).
Pooled data also have `sizes`: how many of the rows each node holds.

An estimate is a flat table in the data's units with a row for each component: its weight, its mean, and
the upper triangle of its covariance.
"""

from node_agent.algorithm import Report
from node_agent.algorithms.mixture.bases.initialiser import Initialiser, Start
from node_agent.algorithms.mixture.kit import e_step, m_step
from node_agent.algorithms.mixture.maths.model import Mixture
from node_agent.arrays import Plain

__all__ = ["Initialiser", "Mixture", "Start", "describe", "e_step", "m_step"]


def describe(data: Plain, report: Report) -> Plain:
    fit = Mixture.of_estimate(report.estimate, data["columns"]).to_dict()
    return fit | ({"on_floor": report.details["on_floor"]} if "on_floor" in report.details else {})
