"""The E-step and the M-step, for a plug-in that starts from the `Initialiser`.

`columns` is its `Start`'s column summary. Sufficient statistics (J, F) are in the standard units that it
defines, so those of different nodes can be added or averaged. Mixtures are in the data's own units.
"""

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.model import Mixture
from node_agent.algorithms.mixture.maths.rows import Rows
from node_agent.arrays import Floats


def e_step(rows: Floats, mixture: Mixture, columns: Floats) -> Floats:
    """Each component's count, sum and second moments over the rows (n, d), weighted by responsibility."""
    summary = ColumnSummary(columns)
    standard = summary.to_standard(moments.Gaussians(mixture.weights, mixture.means, mixture.covariances))
    coefficients = moments.density_coefficients(standard.means, standard.covariances)
    coefficients[:, 0] += np.log(np.maximum(mixture.weights, 1e-300))
    return Rows([rows], summary.centre, summary.scale).expect_together(coefficients)[0][0]


def m_step(statistics: Floats, columns: Floats) -> Mixture:
    """The likeliest mixture above the variance floor. Any multiple of the statistics gives the same."""
    summary = ColumnSummary(columns)
    return Mixture(*summary.to_data_units(Likelihood(summary).gaussians(statistics)))
