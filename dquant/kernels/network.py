"""Posteriors of linear models and ReLU networks, where a hash of each event chooses its model.

Events queue up for their model. A full queue is laid out with a row for each column, so that
every later step is a vector loop over events, in the core's own cache.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dquant.kernels.hashing import column_keys, fold_of, hash_span
from dquant.kernels.jit import (
    RejectedValues,
    aligned_zeros,
    as_floats,
    flat,
    inline,
    kernel,
    strided,
    summing_kernel,
)
from dquant.kernels.vector import vector_exp, vector_log

Layer = tuple[NDArray[np.float64], NDArray[np.float64]]  # Weights as (output, input), and biases.

_QUEUE = 128
_PITCH = _QUEUE + 8  # Rows a power of two apart would compete for the same lines of cache.
_SPAN = 1024  # Events hashed at a time.
_LONG_ROW = 32
_FINE, _NOT_FINITE, _OVERFLOW = range(3)


class Networks:
    """Models of one shape. `squashes` are the centre and scale of an asinh on each one's input."""

    def __init__(
        self, models: Sequence[Sequence[Layer]], squashes: Sequence[Any], width: int, seed: int
    ) -> None:
        self._widths = flat(np.array([width, *(len(bias) for _, bias in models[0])]), np.int64)
        self._weights = np.array([_packed(layers) for layers in models])
        self._squashes = np.array(squashes, np.float64).reshape(len(squashes), 2, width)
        self._keys = column_keys(width, seed)

    def __call__(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Raises `RejectedValues` unless `values` are finite, and `OverflowError` if logits do."""
        if values.shape[1] != self._widths[0]:
            raise ValueError(f"Expected {self._widths[0]} columns; received shape {values.shape}.")
        out = np.empty((len(values), self._widths[-1]))
        models = self._widths, self._weights, self._squashes
        if fault := _score(*strided(values), self._keys, *models, out):
            raise RejectedValues if fault == _NOT_FINITE else OverflowError
        return out


def rescaled(
    posteriors: NDArray[Any], floor: float, sharpness: float, bias: NDArray[Any], reach: float = 0
) -> NDArray[np.float64]:
    """The softmax of `sharpness * log(posteriors) + bias`.

    With a `reach`, those logits less the last, after raising each to within that of the largest.
    """
    if posteriors.shape[1] != len(bias):
        raise ValueError(f"Expected {len(bias)} columns; received shape {posteriors.shape}.")
    out = np.empty((len(posteriors), len(bias) - bool(reach)))
    terms = floor, float(sharpness), flat(bias, np.float64), float(reach)
    _rescale(*strided(as_floats(posteriors)), *terms, out)
    return out


def _packed(layers: Sequence[Layer]) -> NDArray[np.float64]:
    """For each four outputs: their biases, then a square of weights for each four inputs."""
    parts = [np.empty(0)]
    for weights, bias in layers:
        outputs, inputs = (-(-size // 4) for size in weights.shape)
        padded = np.zeros((4 * outputs, 1 + 4 * inputs))
        padded[: len(bias), : 1 + weights.shape[1]] = np.column_stack([bias, weights])
        parts.append(padded.reshape(outputs, 4, -1).swapaxes(1, 2).ravel())
    return np.concatenate(parts)


@inline
def _at(row: int, i: int) -> Any:
    return uint64(row * _PITCH + i)


@kernel
def _gather(values: Any, down: int, across: int, rows: Any, width: int, signal: Any) -> bool:
    """Returns whether all are finite. The last column repeats up to a multiple of four."""
    for j in range(0, width, 4):
        a, b = j * across, min(j + 1, width - 1) * across
        c, d = min(j + 2, width - 1) * across, min(j + 3, width - 1) * across
        for i in range(_QUEUE):
            start = rows[i] * down
            signal[_at(j, i)] = values[uint64(start + a)]
            signal[_at(j + 1, i)] = values[uint64(start + b)]
            signal[_at(j + 2, i)] = values[uint64(start + c)]
            signal[_at(j + 3, i)] = values[uint64(start + d)]
    finite = True
    for at in range(width * _PITCH):
        finite &= signal[at] - signal[at] == 0
    return finite


@summing_kernel
def _squash(signal: Any, squash: Any) -> None:
    for j in range(-(-squash.shape[1] // 4) * 4):
        own = min(j, squash.shape[1] - 1)
        centre, inverse = squash[0, own], 1 / squash[1, own]
        for i in range(_QUEUE):
            x = (signal[_at(j, i)] - centre) * inverse
            size = min(abs(x), 1e300)
            signal[_at(j, i)] = np.copysign(
                vector_log(size + (np.sqrt(size * size + 1) if size < 1e150 else size)), x
            )


@inline
def _dot(w: Any, x: Any, total: float) -> float:
    return total + w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3]


@summing_kernel
def _affine(signal: Any, n_in: int, w: Any, at: int, out: Any, n_out: int, floor: float) -> int:
    """Reads weights from `at`, and returns where they end. No output is below `floor`."""
    for k in range(0, n_out, 4):
        for r in range(4):
            for i in range(_QUEUE):
                out[_at(k + r, i)] = w[uint64(at + r)]
        at += 4
        for j in range(0, n_in, 4):
            a = w[uint64(at)], w[uint64(at + 4)], w[uint64(at + 8)], w[uint64(at + 12)]
            b = w[uint64(at + 1)], w[uint64(at + 5)], w[uint64(at + 9)], w[uint64(at + 13)]
            c = w[uint64(at + 2)], w[uint64(at + 6)], w[uint64(at + 10)], w[uint64(at + 14)]
            d = w[uint64(at + 3)], w[uint64(at + 7)], w[uint64(at + 11)], w[uint64(at + 15)]
            at += 16
            for i in range(_QUEUE):
                x = (
                    signal[_at(j, i)],
                    signal[_at(j + 1, i)],
                    signal[_at(j + 2, i)],
                    signal[_at(j + 3, i)],
                )
                out[_at(k, i)] = _dot(a, x, out[_at(k, i)])
                out[_at(k + 1, i)] = _dot(b, x, out[_at(k + 1, i)])
                out[_at(k + 2, i)] = _dot(c, x, out[_at(k + 2, i)])
                out[_at(k + 3, i)] = _dot(d, x, out[_at(k + 3, i)])
        for i in range(4 * _PITCH if floor == 0 else 0):
            out[_at(k, i)] = 0.0 if out[_at(k, i)] < 0 else out[_at(k, i)]
    return at


@summing_kernel
def _project(values: Any, width: int, rows: Any, w: Any, out: Any) -> bool:
    """`_gather` and `_affine` in one, for long rows and two classes."""
    finite, plain = True, np.empty((2, width))
    for j in range(width):
        plain[0, j], plain[1, j] = w[4 * j + 4], w[4 * j + 5]
    for i in range(_QUEUE):
        a, b, start = w[0], w[1], rows[i] * width
        for j in range(width):
            x = values[uint64(start + j)]
            finite &= abs(x) < np.inf
            a, b = a + plain[0, j] * x, b + plain[1, j] * x
        out[_at(0, i)], out[_at(1, i)] = a, b
    return finite


@kernel
def _largest(logits: Any, n_classes: int, out: Any) -> None:
    for i in range(_QUEUE):
        out[i] = logits[i]
    for k in range(1, n_classes):
        for i in range(_QUEUE):
            out[i] = logits[_at(k, i)] if logits[_at(k, i)] > out[i] else out[i]


@summing_kernel
def _softmax(logits: Any, spare: Any, rows: Any, n_rows: int, out: Any) -> bool:
    """Into these rows of `out`. Returns whether each had a finite largest logit, and no NaN."""
    n_classes, fine = out.shape[1], True
    _largest(logits, n_classes, spare)
    for i in range(_QUEUE):
        spare[_at(1, i)] = 0.0
    for k in range(n_classes):
        for i in range(_QUEUE):
            gap = logits[_at(k, i)] - spare[_at(0, i)]
            fine &= gap == gap
            logits[_at(k, i)] = power = vector_exp(gap)
            spare[_at(1, i)] += power
    for i in range(_QUEUE):
        spare[_at(1, i)] = 1 / spare[_at(1, i)]
    for i in range(n_rows):
        row, scale = uint64(rows[i]), spare[_at(1, i)]
        for k in range(0, n_classes, 2):
            other = min(k + 1, n_classes - 1)
            out[row, uint64(k)] = logits[_at(k, i)] * scale
            out[row, uint64(other)] = logits[_at(other, i)] * scale
    return fine


@kernel
def _score(
    values: Any,
    down: int,
    across: int,
    keys: Any,
    widths: Any,
    weights: Any,
    squashes: Any,
    out: Any,
) -> int:
    n_models, most = len(weights), 0
    for width in widths:
        most = max(most, (width + 4) * _PITCH)
    linear = widths.size == 2 and not len(squashes)
    direct = linear and widths[1] == 2 and widths[0] >= _LONG_ROW and across == 1
    buffer = aligned_zeros(2 * most)
    queues = np.empty((n_models, _SPAN + 2 * _QUEUE), np.int64)
    lengths, hashes = np.zeros(n_models, np.int64), np.zeros(_SPAN, np.uint64)
    for first in range(0, len(out), _SPAN):
        hashes, last = hashes[: len(out) - first], first + _SPAN >= len(out)
        if n_models > 1:
            hash_span(values, down, across, first, keys, hashes)
        folds = fold_of(hashes, n_models)
        for i in range(folds.size):
            queues[folds[i], uint64(lengths[folds[i]])] = first + i
            lengths[folds[i]] += 1
        for model in range(n_models):
            while lengths[model] >= (1 if last else _QUEUE):
                n_rows = min(lengths[model], _QUEUE)
                lengths[model] -= n_rows
                rows, signal, spare = queues[model, lengths[model] :], buffer, buffer[most:]
                for i in range(n_rows, _QUEUE):
                    rows[i] = rows[0]
                if direct:
                    finite = _project(values, widths[0], rows, weights[model], signal)
                else:
                    finite = _gather(values, down, across, rows, widths[0], signal)
                if not finite:
                    return _NOT_FINITE
                if len(squashes):
                    _squash(signal, squashes[model])
                at = np.int64(0)
                for depth in range(1 + direct, widths.size):
                    floor = 0.0 if depth < widths.size - 1 else -np.inf
                    at = _affine(
                        signal, widths[depth - 1], weights[model], at, spare, widths[depth], floor
                    )
                    signal, spare = spare, signal
                if not _softmax(signal, spare, rows, n_rows, out):
                    return _OVERFLOW
    return _FINE


@summing_kernel
def _rescale(
    values: Any,
    down: int,
    across: int,
    floor: float,
    sharpness: float,
    bias: Any,
    reach: float,
    out: Any,
) -> None:
    n_classes, rows = bias.size, np.empty(_QUEUE, np.int64)
    logits, spare = aligned_zeros((n_classes + 4) * _PITCH), aligned_zeros(2 * _PITCH)
    for first in range(0, len(out), _QUEUE):
        n_rows = min(_QUEUE, len(out) - first)
        for i in range(_QUEUE):
            rows[i] = first + min(i, n_rows - 1)
        _gather(values, down, across, rows, n_classes, logits)
        for k in range(n_classes):
            offset = bias[k]
            for i in range(_QUEUE):
                value = logits[_at(k, i)] if logits[_at(k, i)] > floor else floor
                logits[_at(k, i)] = sharpness * vector_log(value) + offset
        if not reach:
            _softmax(logits, spare, rows, n_rows, out)
            continue
        _largest(logits, n_classes, spare)
        for k in range(n_classes - 1):
            for i in range(n_rows):
                least, last = spare[i] - reach, logits[_at(n_classes - 1, i)]
                out[uint64(first + i), k] = max(logits[_at(k, i)], least) - max(last, least)
