"""One name and one type for each column and hive key, over all files."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from dquant.storage.files import File
from dquant.storage.tables.part import TEXT, Field, Part

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_KEY_TYPES = ((r"-?[0-9]+", pa.int64()), (r"\d{4}-\d\d-\d\d", pa.date32()))

Sighting = tuple[Field, File]  # A column as some files have it, and the first of them.


def folded(name: str) -> str:
    """What is left of a name when letter case and padding do not count."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def align_names(parts: Sequence[Part]) -> dict[str, list[Sighting]]:
    """Key the fields of all parts by the first spelling of each name, and list them by it."""
    alike: dict[tuple[Field, ...], list[Part]] = {}
    # A file with no rows has no say: its types are guesses.
    for part in [part for part in parts if part.n_rows] or parts:
        alike.setdefault(tuple(part.fields.values()), []).append(part)
    counts = (Counter(folded(field.name) for field in fields) for fields in alike)
    exact = {fold for count in counts for fold in count if count[fold] > 1}  # Such as e and E.
    first: dict[str, str] = {}
    sightings: dict[str, list[Sighting]] = {}
    for fields, members in alike.items():
        shared = {}
        for field in fields:
            fold = folded(field.name)
            name = field.name if fold in exact else first.setdefault(fold, field.name)
            shared[name] = field
            sightings.setdefault(name, []).append((field, members[0].file))
        for part in members:
            part.fields = shared
    return sightings


def unify(name: str, sightings: Sequence[Sighting]) -> Field:
    """The narrowest field that holds the values of every file."""
    fields = [field for field, _ in sightings]
    typed = [(field.dtype, field.shape, file) for field, file in sightings if field.dtype]
    merged = Field(
        name,
        None,
        typed[0][1] if typed else (),
        has_nulls=any(field.has_nulls for field in fields),
        is_index=any(field.is_index for field in fields),
        is_nan=any(field.is_nan for field in fields),
        not_numbers=next((field.not_numbers for field in fields if field.not_numbers), ""),
    )
    for field, file in sightings:
        if field.left_out:
            return merged._replace(left_out=f"{field.left_out} in {file.name}")
    if len(shapes := {shape: file.name for _, shape, file in typed}) > 1:
        return merged._replace(left_out=" but ".join(f"shape {s} in {shapes[s]}" for s in shapes))
    kinds = {"f" if dtype.kind in "biu" else dtype.kind: (dtype, file) for dtype, _, file in typed}
    if len(kinds) <= 1:
        return merged._replace(dtype=np.result_type(*{t[0] for t in typed}) if typed else None)
    if "f" in kinds and not merged.not_numbers:
        other = next(file for kind, (_, file) in kinds.items() if kind != "f")
        merged = merged._replace(
            not_numbers=f"{name!r} holds numbers in {kinds['f'][1].name} but not in {other.name}."
        )
    return merged._replace(dtype=TEXT)


def hive_keys(files: Sequence[File], text: Collection[str]) -> dict[str, Any]:
    """For each key, an Arrow array of one value a file: integers, dates or else text.

    The keys whose folded names are in `text` stay text, whatever they look like.
    """
    partitions = [file.partition for file in files]
    keys = {}
    for name in dict.fromkeys(name for partition in partitions for name in partition):
        texts = [partition.get(name, HIVE_NULL) for partition in partitions]
        keys[name] = values = pa.array([None if t == HIVE_NULL else t for t in texts], pa.string())
        distinct = set(texts) - {HIVE_NULL}
        for pattern, kind in () if folded(name) in text else _KEY_TYPES:
            if all(re.fullmatch(pattern, text) for text in distinct):
                with suppress(pa.ArrowInvalid):
                    typed = values.cast(kind)
                    if len(typed.drop_null().unique()) == len(distinct):  # 7 is not 007.
                        keys[name] = typed
    return keys
