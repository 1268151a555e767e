"""Tap changers: what a position does to a transformer's complex ratio.

A changer k steps from neutral multiplies its winding's voltage by

    f = (1 + k step e^(j angle)) e^(j k turn) e^(2j asin(k chord / 2))

One positive number, the *setting*, says where a tap stands. It is the ratio, unless the changer also turns
the phase. Such a shifter's setting is the case's ratio times e^(pace × the steps from the case's position).
"""

from typing import NamedTuple

import numpy as np

from node_agent.algorithms.grid.maths.data import Assets, Complexes
from node_agent.arrays import Floats, Ints, Mask


class TapChangers(NamedTuple):
    """The columns of `Assets.tap_steps`. All are NaN for a branch without one."""

    position: Floats  # in the case
    neutral: Floats
    lowest: Floats  # NaN where it is not given, as is the next
    highest: Floats
    sign: Floats  # 1 if it regulates the winding at the from end, and else -1
    step: Floats
    angle: Floats  # radians, as is the next
    turn: Floats
    chord: Floats

    @classmethod
    def of(cls, tap_steps: Floats, branches: Ints | slice = slice(None)) -> "TapChangers":
        return cls(*tap_steps[branches].T)

    @property
    def shifts(self) -> Mask:
        return np.asarray(abs(self.step * np.sin(self.angle)) + abs(self.turn) + abs(self.chord) > 1e-12)

    def setting_at(self, position: Floats) -> Floats:
        """As a multiple of the case's, like every setting here."""
        return np.where(
            self.shifts, np.exp(self._pace * (position - self.position)), self._change_at(position).real
        )

    def position_at(self, setting: Floats) -> Floats:
        """Of the shifters; NaN for the rest."""
        return self.position + np.log(setting) / np.where(self.shifts, self._pace, np.nan)

    def change(self, setting: Floats) -> Complexes:
        """What multiplies the case's complex ratio."""
        return np.where(self.shifts, self._change_at(self.position_at(setting)), setting)

    def slope(self, setting: Floats) -> Complexes:
        """d log(complex ratio) / d log(setting)."""
        rise = np.log(self.change(setting * np.exp(1e-5)) / self.change(setting * np.exp(-1e-5)))
        return np.where(self.shifts, rise / 2e-5, 1)

    @property
    def _pace(self) -> Floats:
        return abs(self.step) + abs(self.turn) + abs(self.chord)

    def _change_at(self, position: Floats) -> Complexes:
        steps = np.array([position, self.position]) - self.neutral
        with np.errstate(invalid="ignore", divide="ignore"):
            phase = steps * self.turn + 2 * np.arcsin((steps * self.chord / 2).clip(-1, 1))
            moved, in_case = (1 + steps * self.step * np.exp(1j * self.angle)) * np.exp(1j * phase)
            return np.asarray((moved / in_case) ** self.sign)


TAP_COLUMNS = len(TapChangers._fields)


def tap_changes(assets: Assets, settings: Floats) -> tuple[Ints, Complexes]:
    """The branches that these settings move, and what multiplies their complex ratios."""
    if not len(moved := np.flatnonzero(settings != assets.ratio)):
        return moved, np.empty(0, complex)
    return moved, TapChangers.of(assets.tap_steps, moved).change(settings[moved] / assets.ratio[moved])
