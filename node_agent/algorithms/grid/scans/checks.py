"""The readings of a measurement table, checked and converted to per unit and radians.

A reading that is missing, impossible or marked as bad is *skipped*, so that no dead meter stops a scan.
What shows a misunderstanding is a *fault*. A row is counted once, for the first thing wrong with it.
"""

import re

import numpy as np

from node_agent.algorithms.grid.maths.data import IM, NO_INDICES, VM, Assets, Conventions
from node_agent.algorithms.grid.maths.taps import TapChangers
from node_agent.algorithms.grid.scans.rows import STATUS, TAP, Categories, Placement, RawRows, RowFault
from node_agent.arrays import Floats, Ints, Mask

MISSING_CODES = (-999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -32767, -32768)
TOLERATED = 0.1  # the share of impossible readings above which the table is at fault, and not its meters
_GOOD = ("good", "ok", "okay", "valid", "validated", "normal", "true", "192")
_BAD = (
    "bad", "invalid", "suspect", "questionable", "uncertain", "stale", "old", "fail", "error", "fault",
    "false", "not", "offline", "comm", "substituted", "manual", "blocked", "overflow", "test",
)  # fmt: skip
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|= *0|\d+")  # also those of GoodLocalOverride
_POSITIONS = {"closed": 1, "close": 1, "on": 1, "true": 1, "open": 0, "off": 0, "false": 0, "tripped": 0}


def counted(skipped: dict[str, Ints]) -> dict[str, int]:
    return {reason: len(rows) for reason, rows in skipped.items()}


class CheckedRows:
    """`value` and `sigma` are converted. `used` leaves out the rows that are skipped or at fault."""

    def __init__(self, raw: RawRows, place: Placement, assets: Assets, conventions: Conventions) -> None:
        self.place, self._raw, self.labels = place, raw, raw.labels
        self.used: Mask = np.ones(len(raw.value), bool)
        self.skipped: dict[str, Ints] = {}  # rows, by reason
        self.faults: list[RowFault] = []
        value, sigma = raw.value.copy(), np.where(np.isnan(raw.sigma), place.sigma, raw.sigma)
        for row in np.flatnonzero((place.kind == STATUS) & np.isnan(value)).tolist():
            value[row] = _POSITIONS.get(raw.spelling("value", row).lower(), np.nan)
        self.skip(place.unmapped, "tag not in the tag map")
        if len(raw.on_shunts):
            self.skip(np.isin(np.arange(len(value)), raw.on_shunts), "on a shunt or a ward")
        self.skip(~np.isfinite(value), "no value")
        for rows, column, cause in place.faults:
            self.blame(np.isin(np.arange(len(value)), rows), column, cause)
        self._check_quality(raw.column("quality"), conventions.good_quality)
        self.skip(np.isin(value, MISSING_CODES), "missing-value code")
        measured = place.kind < STATUS
        self.skip(measured & (~np.isfinite(sigma) | np.isin(sigma, MISSING_CODES)), "no sigma")
        self.blame(
            measured & (sigma <= 0), "sigma", "must be above zero; for an exact value use 1e-6 per unit"
        )
        sigma_scale = np.where(np.isnan(raw.sigma), place.sigma_scale, abs(place.scale))
        self.blame(
            np.isnan(sigma_scale), "sigma", "comes from the tag map, whose unit does not suit this row"
        )
        self.value, self.sigma = value * place.scale, sigma * sigma_scale
        if not measured.all():
            self._check_settings(assets)
        self._check_ranges(measured)

    def cell(self, column: str, row: int) -> str:
        if column in ("value", "sigma"):
            return self._raw.spelling(column, row)
        cells = self.place.columns.get(column) or self._raw.column(column)
        return cells.names[cells.codes[row]]

    def skip(self, rows: Mask, reason: str) -> None:
        if len(found := np.flatnonzero(rows & self.used)):
            self.skipped[reason] = np.append(self.skipped.get(reason, NO_INDICES), found)
            self.used &= ~rows

    def blame(self, rows: Mask, column: str, cause: str) -> None:
        if (rows := rows & self.used).any():
            self.faults.append(RowFault(np.flatnonzero(rows), column, cause))
            self.used &= ~rows

    def _check_quality(self, flags: Categories, good: list[str]) -> None:
        """A number means good in one protocol and bad in the next, so only OPC's 192 is taken on trust."""
        listed, is_opc = {flag.casefold() for flag in good}, "192" in flags.names

        def meaning(flag: str) -> float:
            if not flag or listed:
                return not flag or flag.casefold() in listed
            words = [word.lower().replace(" ", "") for word in _WORD.findall(flag)] or [""]
            if any(word.startswith(_BAD) for word in words) or {"no", "=0"} & {*words[1:]}:
                return 0
            return 1 if words[0] in _GOOD else 0 if is_opc and flag.isdigit() else -1

        meant = flags.numbers(meaning)
        self.skip(meant == 0, "bad quality")
        self.blame(meant < 0, "quality", "may mean good or bad; list the good flags in `good_quality`")

    def _check_settings(self, assets: Assets) -> None:
        place, value = self.place, self.value
        self.blame(
            (place.kind == STATUS) & (value != 0) & (value != 1), "value", "is a status, and must be 1 or 0"
        )
        if len(rows := np.flatnonzero(self.used & (place.kind == TAP))):
            value[rows] = self._tap_settings(rows, assets)

    def _tap_settings(self, rows: Ints, assets: Assets) -> Floats:
        def blame(faulty: Mask, column: str, cause: str) -> None:
            self.blame(np.bincount(rows[faulty], minlength=len(self.used)) > 0, column, cause)

        value, unit, branch = self.value[rows], self.place.unit, self.place.terminal[rows] // 2
        changers, in_case = TapChangers.of(assets.tap_steps, branch), assets.ratio[branch]
        in_steps = unit.numbers(lambda name: name.lower() in ("step", "position"))[rows] > 0
        stepped = ~np.isnan(changers.step)
        lacking = f"needs a tap changer with even steps, which {assets.case} does not give for this branch"
        blame(in_steps & ~stepped, "unit", lacking)
        blame(~in_steps & changers.shifts, "unit", "must be `step`, since this tap changer turns the phase")
        unsaid = (unit.numbers(len)[rows] == 0) & stepped & (value == np.round(value))
        blame(unsaid, "unit", "is needed for a whole number: `step` for a position, or `pu` for a ratio")
        beyond = in_steps & (value != changers.position)
        beyond &= (value < changers.lowest) | (value > changers.highest)
        for at in np.flatnonzero(beyond)[np.unique(branch[beyond], return_index=True)[1]]:
            span = f"from {changers.lowest[at]:g} to {changers.highest[at]:g}"
            blame(beyond & (branch == branch[at]), "value", f"is not one of this tap's positions, {span}")
        with np.errstate(over="ignore"):
            setting = np.where(in_steps, in_case * changers.setting_at(value), value)
        absurd = ~np.where(changers.shifts, (setting > 0.04) & (setting < 25), abs(setting - 1) < 0.5)
        blame(absurd & in_steps, "value", "is too many steps from this tap's neutral position")
        blame(absurd, "value", "is a tap's ratio, and must lie between 0.5 and 1.5")
        return setting

    def _check_ranges(self, measured: Mask) -> None:
        is_size = (self.place.kind == VM) | (self.place.kind == IM)
        impossible = [
            (measured & (abs(self.value) >= 1e12), "value", "is too large to be a measurement"),
            (measured & ~((self.sigma > 1e-30) & (self.sigma < 1e30)), "sigma", "is out of range"),
            (is_size & (self.value < -6 * self.sigma), "value", "is a magnitude, and cannot be negative"),
        ]
        rare = (
            sum(np.count_nonzero(rows & self.used) for rows, _, _ in impossible)
            <= TOLERATED * self.used.sum()
        )
        for rows, column, cause in impossible:
            if rare:
                self.skip(rows, f"impossible {column}")
            else:
                self.blame(rows, column, cause)
