"""Conditions such as "pt > 20 and abs(eta) < 2.4", interpreted without running any code."""

import ast
import operator
import re
from collections.abc import Mapping
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dquant.checks import listing

MAX_CHARACTERS = 100_000

_FUNCTIONS: dict[str, Any] = {
    name: getattr(np, name)
    for name in ("abs", "sqrt", "exp", "log", "log10", "sin", "cos", "sinh", "cosh", "isfinite")
} | {"isnan": pd.isna}
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: np.true_divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
# As in pandas and ROOT, & and | bind more loosely than comparisons; ^ is ROOT's power.
_WORDS = {"&": " and ", "|": " or ", "~": " not ", "!": " not ", "^": "**"}
_TOKENS = re.compile(r"""'[^']*'|"[^"]*"|`[^`]+`|&&?|\|\|?|[~^]|!(?!=)""")


class Cut:
    """`names` are the variables that it reads. Backticks quote a name, and quotes a text."""

    def __init__(self, text: str) -> None:
        self.text, self._quoted = text, dict[str, str]()
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"A cut may have {MAX_CHARACTERS:,} characters. Use a mask instead.")
        try:
            self._tree = ast.parse(f"({_TOKENS.sub(self._spell, text)}\n)", mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            raise self._error("is no condition") from None
        called = {node.func for node in ast.walk(self._tree) if isinstance(node, ast.Call)}
        used = (n for n in ast.walk(self._tree) if isinstance(n, ast.Name) and n not in called)
        self.names = sorted({self._quoted.get(node.id, node.id) for node in used})

    def __call__(self, variables: Mapping[str, NDArray[Any]]) -> NDArray[np.bool_]:
        # pandas' NA would make a comparison neither true nor false.
        texts = {name: each for name, each in variables.items() if each.dtype == object}
        variables = {**variables, **{n: np.where(pd.isna(t), np.nan, t) for n, t in texts.items()}}
        try:
            with np.errstate(all="ignore"):
                passed = self._condition(self._tree, variables)
        except (TypeError, OverflowError, RecursionError) as error:
            raise self._error(f"cannot be worked out ({error})") from None
        if not passed.ndim:
            raise self._error("names no variable")
        return passed

    def _spell(self, match: re.Match[str]) -> str:
        token = match[0]
        if token[0] != "`":
            return _WORDS.get(token[0], token)
        self._quoted[alias := f"__quoted{len(self._quoted)}"] = token[1:-1]
        return f" {alias} "

    def _condition(self, node: ast.expr, variables: Mapping[str, Any]) -> NDArray[np.bool_]:
        values = np.asarray(self._value(node, variables))
        if values.dtype == bool:
            return values
        values = np.where(pd.isna(values), 0, values) if values.dtype.kind in "fO" else values
        if values.dtype.kind not in "iufO" or not np.isin(values, (0, 1)).all():
            raise self._error("has a part that is no flag (for a bit, use bit(flags, 2))")
        return values == 1

    def _value(self, node: ast.expr, variables: Mapping[str, Any]) -> Any:
        def number(operand: ast.expr) -> Any:
            values = np.asarray(self._value(operand, variables))
            if values.dtype.kind not in "biuf":
                raise TypeError("arithmetic needs numbers")
            # Short integers would wrap, and event numbers must stay exact.
            return values.astype(np.float64 if values.dtype.kind == "f" else np.int64)[()]

        match node:
            case ast.Constant(value=bool() | int() | float() | str() as value):
                return value
            case ast.Name(id=name):
                return variables[self._quoted.get(name, name)]
            case ast.BoolOp(op=op, values=parts):
                join = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return reduce(join, (self._condition(part, variables) for part in parts))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return ~self._condition(operand, variables)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                signed = _OPERATORS[type(op)](number(operand))
                # A plain number takes the precision of what it meets, as it does without a sign.
                return signed if signed.ndim else signed.item()
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](number(left), number(right))
            case ast.Call(func=ast.Name(id="bit"), args=[flags, place], keywords=[]):
                return (number(flags).astype(np.int64) >> number(place)) & 1 == 1
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]):
                if name not in _FUNCTIONS:
                    raise self._error(f"calls {name!r}, which is not among {listing(_FUNCTIONS)}")
                given = np.asarray(self._value(argument, variables))
                return _FUNCTIONS[name](number(argument) if given.dtype.kind in "biu" else given)
            case ast.Compare(
                left=left,
                ops=[ast.In() | ast.NotIn() as op],
                comparators=[ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items)],
            ):
                values = np.asarray(self._value(left, variables))
                wanted = [_comparable(self._value(item, variables), values) for item in items]
                if values.dtype.kind == "f":  # In the column's precision, as == compares.
                    wanted = list(np.array(wanted, values.dtype))
                return pd.Index(values.ravel()).isin(wanted) ^ isinstance(op, ast.NotIn)
            case ast.Compare(left=left, ops=ops, comparators=rest) if all(
                type(op) in _OPERATORS for op in ops
            ):
                sides = pairwise(self._value(side, variables) for side in (left, *rest))
                tests = (
                    _OPERATORS[type(op)](_comparable(a, b), _comparable(b, a))
                    for op, (a, b) in zip(ops, sides, strict=True)
                )
                return reduce(np.logical_and, tests)
        raise self._error(f"holds {ast.unparse(node)!r}, which a cut cannot use")

    def _error(self, fault: str) -> ValueError:
        return ValueError(
            f"The cut {self.text!r} {fault}. Write it like \"pt > 20 and `run type` != 'test'\"."
        )


def _comparable(value: Any, other: Any) -> Any:
    """NumPy would call a text unequal to every number or time, and so drop all events."""
    kind = other.dtype.kind if isinstance(other, np.ndarray) else None
    if isinstance(value, np.ndarray) or kind is None:
        return value
    if isinstance(value, str) and kind == "M":
        try:
            return pd.to_datetime(value, format="ISO8601", utc=True).to_datetime64()
        except ValueError:
            raise TypeError(f"{value!r} is no date like '2027-01-31'") from None
    text = kind in "UT" or (kind == "O" and pd.api.types.infer_dtype(other[:100]) == "string")
    if kind in "mM" or (isinstance(value, str) != text and (text or kind != "O")):
        raise TypeError(f"{value!r} is compared with {'text' if text else other.dtype}")
    return value
