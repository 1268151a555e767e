"""`consensor study thesis`: the sources' experiments, their figures, and a test of each claim.

A module of experiments has `cases(scale)`, the scenarios to run, and `conclude(results)`, which makes
claims and figures of the runs.
"""
