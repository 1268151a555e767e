"""The small part of MATLAB that case files use, interpreted and never executed.

Understood: assignments to names, fields and `matrix(rows, columns)`; numbers, matrices, ranges, arithmetic
and a few functions of one argument; MATPOWER's `idx_*` column names; `if` and `else`. Anything else is
refused with its line, because skipping a statement could silently leave impedances in ohms.
"""

import re
from collections.abc import Callable

import numpy as np

from node_agent.arrays import Floats, Ints
from orchestrator.problems.grid.formats.matlab_tokens import Tokens

MAX_NUMBERS = 20_000_000  # computed by one file's statements; numbers written out plainly are not counted
TEXT: Floats = np.empty((0, 0))  # what strings and cell arrays evaluate to: no estimate depends on them

_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "sqrt": np.sqrt, "abs": np.abs, "exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
}  # fmt: skip
_OPERATORS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power,
}  # fmt: skip
_CONSTANTS = {"pi": np.pi, "Inf": np.inf, "inf": np.inf, "NaN": np.nan, "nan": np.nan, "true": 1, "false": 0}
_BLOCKS = ("if", "for", "while", "switch", "try")

# What each idx_* function returns, in order. The orders of idx_brch and idx_gen are not those of the columns.
_COLUMNS = {
    "idx_bus": (
        "PQ PV REF NONE BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN LAM_P LAM_Q "
        "MU_VMAX MU_VMIN",
        [*range(1, 5), *range(1, 18)],
    ),
    "idx_brch": (
        "F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS PF QF PT QT MU_SF MU_ST "
        "ANGMIN ANGMAX MU_ANGMIN MU_ANGMAX",
        [*range(1, 12), *range(14, 20), 12, 13, 20, 21],
    ),
    "idx_gen": (
        "GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS PMAX PMIN MU_PMAX MU_PMIN MU_QMAX MU_QMIN PC1 PC2 "
        "QC1MIN QC1MAX QC2MIN QC2MAX RAMP_AGC RAMP_10 RAMP_30 RAMP_Q APF",
        [*range(1, 11), *range(22, 26), *range(11, 22)],
    ),
}


def interpret(text: str) -> dict[str, Floats]:
    """The matrices that a case file assigns, by name; the struct it returns is called `mpc`."""
    program = _Program(Tokens(text))
    try:
        with np.errstate(all="ignore"):
            program.run()
    except RecursionError:
        raise program.tokens.refuse("this is nested too deeply") from None
    return {re.sub(rf"^{re.escape(program.returns)}\.", "mpc.", k): v for k, v in program.names.items()}


class _Program:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.names: dict[str, Floats] = {}
        self.returns = "mpc"
        self.numbers = 0

    def run(self) -> None:
        tokens = self.tokens
        tokens.skip_separators()
        if tokens.accept("function"):
            self.returns = tokens.next
            while tokens.next not in ("\n", ""):
                tokens.take()
        self._block(("end", "endfunction", "return", ""))
        while tokens.next in ("end", "endfunction", "return"):
            tokens.take()
            tokens.skip_separators()
        tokens.expect("")

    def _block(self, closers: tuple[str, ...]) -> None:
        self.tokens.skip_separators()
        while self.tokens.next not in closers:
            self._statement()
            if self.tokens.next not in (";", ",", "\n", ""):
                raise self.tokens.unexpected()
            self.tokens.skip_separators()

    def _statement(self) -> None:
        if self.tokens.accept("if"):
            self._conditional()
        elif self.tokens.accept("["):
            self._column_names()
        elif self.tokens.accept("define_constants"):
            for names, values in _COLUMNS.values():
                self._define(names.split(), values)
        else:
            self._assignment()

    def _conditional(self) -> None:
        condition = self._expression()
        if condition.size != 1 or np.isnan(condition).any():
            raise self.tokens.refuse("the condition must be one number")
        taken = bool(condition.item())
        (self._block if taken else self._skip)(("else", "end"))
        if self.tokens.accept("else"):
            (self._skip if taken else self._block)(("end",))
        self.tokens.expect("end")

    def _skip(self, closers: tuple[str, ...]) -> None:
        depth = brackets = 0  # inside brackets, `end` is an index
        while depth or brackets or self.tokens.next not in closers:
            if self.tokens.next == "" or (self.tokens.next == "elseif" and not depth):
                raise self.tokens.unexpected()
            token = self.tokens.take()
            brackets += (token == "(") - (token == ")")
            depth += 0 if brackets else (token in _BLOCKS) - (token == "end")

    def _column_names(self) -> None:
        names = []
        while not self.tokens.accept("]"):
            if not self.tokens.accept(","):
                names.append("~" if self.tokens.accept("~") else self.tokens.name())
        self.tokens.expect("=")
        if self.tokens.next not in _COLUMNS:
            raise self.tokens.unexpected()
        self._define(names, _COLUMNS[self.tokens.take()][1])

    def _define(self, names: list[str], values: list[int]) -> None:
        self.names.update({name: np.full((1, 1), float(v)) for name, v in zip(names, values, strict=False)})

    def _assignment(self) -> None:
        name = self.tokens.name()
        is_part = self.tokens.next == "(" and name in self.names
        if name == self.returns or not (self.tokens.next == "=" or is_part):
            raise self.tokens.refuse(f"cannot honour the statement that begins with '{name}'")
        cells = self._cells(self.names[name]) if self.tokens.accept("(") else None
        self.tokens.expect("=")
        value = self._expression()
        if cells is None:
            self.names[name] = value
            return
        if value.size != 1 and value.shape != (cells[0].size, cells[1].size):
            raise self.tokens.refuse("the two sides of '=' differ in size")
        self._spend(self.names[name].size)
        self.names[name] = self.names[name].copy()  # another name may hold the same matrix
        self.names[name][cells] = value

    def _cells(self, matrix: Floats) -> tuple[Ints, Ints]:
        """Read `rows, columns)`."""
        rows = self._index(matrix.shape[0])
        self.tokens.expect(",")
        columns = self._index(matrix.shape[1])
        self.tokens.expect(")")
        self._spend(rows.size * columns.size)
        return rows[:, None], columns[None, :]

    def _index(self, size: int) -> Ints:
        if self.tokens.accept(":"):
            return np.arange(size)
        index = self._expression().ravel()
        if not ((index >= 1) & (index <= size) & (index == np.floor(index))).all():
            raise self.tokens.refuse(f"an index must be a whole number from 1 to {size}")
        return index.astype(np.int64) - 1

    def _expression(self, *, listed: bool = False) -> Floats:
        """`listed`: directly inside brackets, where `1 -2` is two numbers and `1 - 2` is one."""
        first = self._sum(listed)
        if not self.tokens.accept(":"):
            return first
        last = self._sum(listed)
        if first.size != 1 or last.size != 1 or not np.isfinite(last - first).all():
            raise self.tokens.refuse("a range needs one number at each end")
        count = max(0, int(np.floor((last - first).item())) + 1)
        self._spend(count)
        return first + np.arange(count)

    def _sum(self, listed: bool) -> Floats:
        value = self._product(listed)
        while self.tokens.next in ("+", "-") and not (listed and self.tokens.starts_element()):
            value = self._apply(self.tokens.take(), value, self._product(listed))
        return value

    def _product(self, listed: bool) -> Floats:
        value = self._signed(self._power, listed)
        while self.tokens.next in ("*", "/", ".*", "./"):
            value = self._apply(self.tokens.take(), value, self._signed(self._power, listed))
        return value

    def _signed(self, operand: Callable[[bool], Floats], listed: bool) -> Floats:
        if self.tokens.next in ("+", "-"):
            return self._apply(self.tokens.take(), np.zeros((1, 1)), self._signed(operand, listed))
        return operand(listed)

    def _power(self, listed: bool) -> Floats:
        value = self._atom(listed)
        while self.tokens.next in ("^", ".^"):
            value = self._apply(self.tokens.take(), value, self._signed(self._atom, listed))
        return value

    def _apply(self, operator: str, left: Floats, right: Floats) -> Floats:
        one_left, one_right = left.size == 1, right.size == 1
        rules = {"*": one_left or one_right, "/": one_right, "^": one_left and one_right}
        if not rules.get(operator, one_left or one_right or left.shape == right.shape):
            raise self.tokens.refuse(f"'{operator}' is not understood between matrices of these sizes")
        self._spend(max(left.size, right.size))
        return _OPERATORS[operator[-1]](left, right)

    def _atom(self, listed: bool) -> Floats:
        tokens = self.tokens
        if tokens.kind in ("number", "text"):
            kind, token = tokens.kind, tokens.take()
            return TEXT if kind == "text" else np.full((1, 1), float(token))
        if tokens.next == "[":
            plain = tokens.plain_matrix()
            return self._matrix() if plain is None else plain
        if tokens.accept("("):
            return self._enclosed()
        name = tokens.name()
        called = not (listed and tokens.spaced) and tokens.accept("(")
        if name in self.names:
            return self.names[name][self._cells(self.names[name])] if called else self.names[name]
        if called and name in _FUNCTIONS:
            argument = self._enclosed()
            self._spend(argument.size)
            return _FUNCTIONS[name](argument)
        if not called and name in _CONSTANTS:
            return np.full((1, 1), float(_CONSTANTS[name]))
        raise tokens.refuse(f"'{name}' is neither defined in this file nor a function that is understood")

    def _enclosed(self) -> Floats:
        value = self._expression()
        self.tokens.expect(")")
        return value

    def _matrix(self) -> Floats:
        self.tokens.expect("[")
        rows: list[Floats] = []
        while not self.tokens.accept("]"):
            if self.tokens.accept(";") or self.tokens.accept("\n"):
                continue
            rows.append(self._row())
            if rows[-1].shape[1] != rows[0].shape[1]:
                raise self.tokens.refuse(
                    f"this row has {rows[-1].shape[1]} columns, and the first has {rows[0].shape[1]}"
                )
        return np.vstack(rows) if rows else np.empty((0, 0))

    def _row(self) -> Floats:
        parts: list[Floats] = []
        while self.tokens.next not in (";", "\n", "]"):
            parts.append(self._expression(listed=True))
            self._spend(parts[-1].size)
            if len(parts[-1]) != len(parts[0]):
                raise self.tokens.refuse("the parts of this row do not fit together")
            if not (self.tokens.accept(",") or self.tokens.spaced or self.tokens.next in (";", "\n", "]")):
                raise self.tokens.unexpected()
        return np.hstack(parts)

    def _spend(self, count: int) -> None:
        self.numbers += count
        if self.numbers > MAX_NUMBERS:
            raise self.tokens.refuse(f"the file computes more than {MAX_NUMBERS:,} numbers")
