"""Hashes of events' values, positions and keys: for folds, samples and groups."""

import ctypes
from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dquant.checks import is_sparse
from dquant.kernels.jit import flat, inline, kernel, strided

TILE = 1024  # Events of a column hashed at a time.


def hash_rows(values: Any, seed: int) -> NDArray[np.uint64]:
    """A hash of each row's numbers, the same for any dtype and for sparse storage."""
    out = np.empty(values.shape[0], np.uint64)
    keys = column_keys(values.shape[1], seed)
    if is_sparse(values):
        _hash_sparse(flat(values.data), values.indices, values.indptr, keys, out)
    else:
        hash_span(*strided(values), 0, keys, out)
    return out


def hash_positions(start: int, stop: int, seed: int) -> NDArray[np.uint64]:
    return _hash_positions(start, stop, np.uint64(seed))


def same_objects(objects: NDArray[Any], most: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Numbers objects by identity, and says where each first occurs; nowhere if over `most`."""
    objects = np.ascontiguousarray(objects)
    addresses = (ctypes.c_size_t * len(objects)).from_address(objects.ctypes.data)
    return _first_seen(np.frombuffer(memoryview(addresses), np.uintp), most)


def column_keys(width: int, seed: int) -> NDArray[np.uint64]:
    return hash_positions(0, width + 1, seed)


@kernel
def fold_of(hashes: Any, n_folds: int) -> Any:
    """From the low bits, since the high ones order the reference sample."""
    folds = np.empty(hashes.size, np.uint8)
    for i in range(hashes.size):
        folds[i] = (hashes[i] & uint64(0xFFFFFFFF)) * uint64(n_folds) >> uint64(32)
    return folds


@inline
def _mix(bits: Any) -> Any:
    """The SplitMix64 finaliser."""
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@inline
def _hash_value(value: Any, key: Any) -> Any:
    """Zeros add nothing to a row's hash, which makes sparse and dense rows agree."""
    bits = np.float64(value).view(np.uint64)
    return _mix(bits ^ key) if value != 0 else uint64(0)


@kernel
def hash_span(values: Any, down: int, across: int, first: int, keys: Any, out: Any) -> None:
    """The hashes of the rows from `first` on, of a matrix as `strided` gives it."""
    width = keys.size - 1
    if down == 1:
        for i in range(out.size):
            out[i] = 0
        for low in range(0, out.size, TILE):
            for j in range(width):
                key, start = keys[j], uint64(first + j * across)
                for i in range(uint64(low), uint64(min(low + TILE, out.size))):
                    out[i] += _hash_value(values[start + i], key)
    else:
        for i in range(out.size):
            total = uint64(0)
            for j in range(width):
                total += _hash_value(values[uint64((first + i) * down + j)], keys[j])
            out[i] = total
    for i in range(out.size):
        out[i] = _mix(out[i] + keys[width])


@kernel
def _hash_sparse(values: Any, columns: Any, row_starts: Any, keys: Any, out: Any) -> None:
    for i in range(out.size):
        total = keys[-1]
        for j in range(row_starts[i], row_starts[i + 1]):
            total += _hash_value(values[j], keys[columns[j]])
        out[i] = _mix(total)


@kernel
def _hash_positions(start: int, stop: int, seed: Any) -> Any:
    out = np.empty(stop - start, np.uint64)
    base = _mix(seed + uint64(1))
    for i in range(out.size):
        out[i] = _mix(base + uint64(start + i) * uint64(0x9E3779B97F4A7C15))
    return out


@kernel
def _first_seen(keys: Any, most: int) -> tuple[Any, Any]:
    """Open addressing, in a table that is sparse enough for few collisions."""
    size = 1024
    while size < 4 * most:
        size *= 2
    table, mask = np.zeros(size, np.int32), uint64(size - 1)
    codes, firsts, n_seen = np.empty(keys.size, np.int32), np.empty(most, np.int64), 0
    seen = np.empty(most + 1, np.uint64)
    for i in range(keys.size):
        slot = _mix(keys[i]) & mask
        while table[slot] and seen[uint64(table[slot])] != keys[i]:
            slot = (slot + uint64(1)) & mask
        if not table[slot]:
            if n_seen == most:
                return codes, firsts[:0]
            firsts[n_seen], seen[n_seen + 1], table[slot] = i, keys[i], n_seen + 1
            n_seen += 1
        codes[i] = table[slot] - 1
    return codes, firsts[:n_seen]
