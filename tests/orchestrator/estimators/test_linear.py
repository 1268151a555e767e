import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression

from consensor import DistributedLinearRegression, InputError


def test_a_regression_s_nodes_may_be_tuples_or_follow_the_network_but_are_never_blank():
    X, y = make_regression(60, 2, noise=1, random_state=0)
    lattice, exact = nx.grid_2d_graph(2, 2), LinearRegression().fit(X, y).coef_
    fit = DistributedLinearRegression(network=lattice).fit(X, y, nodes=list(lattice) * 15)
    np.testing.assert_allclose(fit.coef_, exact)
    fit = DistributedLinearRegression(network={"kind": "ring", "nodes": 12}).fit(X, y)
    np.testing.assert_allclose(fit.coef_, exact)
    for lacking in ("", None):
        with pytest.raises(InputError, match=r"no id|id is blank"):
            DistributedLinearRegression().fit(X, y, nodes=pd.array(["a", lacking] * 30, dtype="string"))


def test_a_fit_without_a_dead_node_s_rows_warns():
    X = np.arange(40.0)[:, None]
    crash, ring = {"events": [{"round": 1, "crash": [2]}]}, {"kind": "ring", "nodes": np.int64(4)}
    with pytest.warns(ConvergenceWarning, match="nodes that are dead: '2'"):
        DistributedLinearRegression(network=ring, faults=crash).fit(X, X[:, 0])
    with warnings.catch_warnings(action="error"):
        DistributedLinearRegression(algorithm="central-ls").fit(X, X[:, 0])
