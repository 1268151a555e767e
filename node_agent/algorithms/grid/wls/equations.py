"""An area's model, readings and factorisation. They are caches: its memory can rebuild them all."""

import numpy as np

from node_agent.algorithms.grid.maths.data import AreaData, GridTopology
from node_agent.algorithms.grid.maths.frontal import FrontalLayout, FrontalMatrix
from node_agent.algorithms.grid.maths.model import ROUGH_SCALE, Linearisation, MeterModel, Scan
from node_agent.algorithms.grid.maths.observability import decoupled_jacobian
from node_agent.algorithms.grid.maths.pattern import Pattern
from node_agent.algorithms.grid.wls.batch import ScanBatch
from node_agent.algorithms.grid.wls.islands import failed_meters
from node_agent.algorithms.grid.wls.light_branches import LightColumns
from node_agent.algorithms.grid.wls.memory import Basis, ScanSetup, assumed_topology, loosening, rejected_rows
from node_agent.algorithms.grid.wls.messages import BranchCorrection, Do
from node_agent.arrays import Floats

# A residual is wild if it is both so many sigmas and so great a change of state; or, when rough, so many of
# its larger sigmas.
WILD_SIGMAS, WILD_STATE, WILD_ROUGH = 100, 0.002, 5


class Equations:
    def __init__(self, data: AreaData) -> None:
        self.data, self.pattern = data, Pattern(data)
        self._model: tuple[GridTopology, tuple[BranchCorrection, ...], MeterModel] | None = None
        self._scan: tuple[ScanSetup, Scan] | None = None
        self._layout: tuple[list[tuple[list[int], list[int]]], FrontalLayout] | None = None
        self._frontal: tuple[Basis, FrontalMatrix] | None = None
        self._batch: tuple[ScanSetup, ScanBatch] | None = None
        self._light: tuple[Basis | None, LightColumns] | None = None

    def take_scans(self, data: AreaData) -> None:
        """Go on with other scans of the same meters."""
        self.data = self.pattern.data = data
        self._scan = None

    def model(self, setup: ScanSetup) -> MeterModel:
        corrections = setup.assumptions.corrections
        if self._model is None or self._model[0] is not setup.reported or self._model[1] != corrections:
            self._model = (
                setup.reported,
                corrections,
                MeterModel(self.pattern, assumed_topology(self.data, setup)),
            )
        return self._model[2]

    def scan(self, setup: ScanSetup) -> Scan:
        if self._scan is None or self._scan[0] is not setup:
            without = np.concatenate(
                [rejected_rows(self.data, setup), failed_meters(self.data, setup), setup.dropped]
            )
            self._scan = (
                setup,
                self.model(setup).scan(setup.scan, without, loosening(self.data, setup)),
            )
        return self._scan[1]

    def linearise(
        self, setup: ScanSetup, state: Floats, rough: bool = False
    ) -> tuple[Linearisation, float, int]:
        """Also the cost, and the number of wild readings from real meters.

        A wild reading loses weight, so that it cannot drag the state into another valley before it is found.
        None survives the test for bad data, so the answer is still that of plain least squares.
        """
        scan = self.scan(setup)
        linear = Linearisation(self.model(setup), state, scan, rough=rough)
        if not self.data.reject or abs(linear.residual).max(initial=0) < WILD_SIGMAS:
            return linear, float(linear.residual @ linear.residual), 0
        limit = np.maximum(WILD_SIGMAS, WILD_STATE * scan.sensitivity / scan.sigma)
        excess = np.maximum(1, abs(linear.residual) / (WILD_ROUGH * ROUGH_SCALE if rough else limit))
        linear.weigh(1 / excess)
        wild = int(np.count_nonzero((excess > 1) & ~self.data.pseudo))
        return linear, float(linear.residual**2 @ (1 + 2 * np.log(excess))), wild

    def batch(self, setup: ScanSetup, scans: list[int]) -> ScanBatch:
        if self._batch is None or self._batch[0] is not setup:
            self._batch = setup, ScanBatch(self.model(setup), self.scan(setup).sigma, scans)
        self._batch[1].narrow(scans)
        return self._batch[1]

    def light(self, basis: Basis | None, branches: list[int]) -> LightColumns:
        assert basis is not None
        if self._light is None or self._light[0] is not basis or self._light[1].branches != branches:
            self._light = basis, LightColumns(self.model(basis.setup), basis.sigma, branches)
        return self._light[1]

    def frontal(self, basis: Basis | None, linear: Linearisation | None = None) -> FrontalMatrix:
        """`linear` is the basis's linearisation, where the caller has it."""
        assert basis is not None
        if self._frontal is None or self._frontal[0] is not basis:
            self._frontal = None  # so that two factorisations are never held at once
            key = [(child.ids, child.ties) for child in basis.children]
            if self._layout is None or self._layout[0] != key:
                self._layout = key, FrontalLayout(self.pattern, basis.children)
            model = self.model(basis.setup)
            if basis.stage == Do.OBSERVE:
                jacobians = [decoupled_jacobian(model, self.scan(basis.setup))]
            else:
                linear = linear or self.linearise(basis.setup, basis.state, basis.stage == Do.ROUGH)[0]
                jacobians = [linear.entries(), *linear.curvature()]
            self._frontal = basis, FrontalMatrix(self._layout[1], model, jacobians, basis.children)
        return self._frontal[1]
