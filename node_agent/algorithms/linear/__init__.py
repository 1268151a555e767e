"""Linear regression, `target = x·w + noise`. An estimate is `w`, with the intercept last if there is one."""

from node_agent.algorithm import Report
from node_agent.arrays import Plain


def describe(data: Plain, report: Report) -> Plain:
    values = report.estimate.tolist()
    if data["intercept"] and values:
        return {"coefficients": values[:-1], "intercept": values[-1]}
    return {"coefficients": values}
