"""How fast a network averages."""

import numpy as np

from node_agent.arrays import Floats
from orchestrator.network.graph import Network, matrix_of

MOST_NODES = 20_000


def mixing_rate(network: Network, weights: Floats) -> float | None:
    """The second largest modulus among the eigenvalues of the mixing matrix.

    None for a lone node, a disconnected network, or one too large to answer quickly.
    """
    if not 1 < network.size <= MOST_NODES or len(network.parts) > 1:
        return None
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import eigsh

    # Every rule is reversible, so this symmetric matrix has the same eigenvalues.
    matrix = matrix_of(
        network.senders, network.receivers, network.size, np.sqrt(weights * weights[network.reverse])
    )
    matrix = matrix + diags_array(1.0 - np.bincount(network.receivers, weights, network.size))
    if network.size <= 1000:
        return float(np.sort(np.abs(np.linalg.eigvalsh(matrix.toarray())))[-2])
    second = eigsh(matrix.tocsc(), 2, sigma=1 + 1e-9, return_eigenvectors=False).min()
    lowest = eigsh(matrix, 1, which="SA", tol=1e-3, return_eigenvectors=False)[0]
    return float(max(second, -lowest))
