"""Flat TTrees and RNTuples in ROOT files, through uproot."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from dquant.checks import listing, optional_module
from dquant.engine import chunk_length
from dquant.storage.files import File
from dquant.storage.tables.arrow import field_of
from dquant.storage.tables.part import TEXT, Batches, Field, Part, TableError, Wanted, by_name
from dquant.table_options import TableOptions

uproot = optional_module("uproot", "root")
awkward = optional_module("awkward", "root")

_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


@dataclass(eq=False)
class RootPart(Part):
    tree: str

    def entry(self, row: int) -> int:
        return row

    def batches(self, wanted: Wanted, start: int, stop: int) -> Batches:
        # To the end of the file, since opening one of a thousand branches is slow.
        step = min(stop - start, chunk_length(8 * len(wanted)))
        with _open(self.file) as directory:
            tree = directory[self.tree]
            branches = _branches(tree)
            offsets = [getattr(branches[name], "entry_offsets", self.borders) for name in wanted]
            while start < self.n_rows:
                # A basket is decompressed whole, so all of it is kept for the blocks to come.
                goal = min(start + step, self.n_rows)
                stop = min(self.n_rows, *(int(ends[bisect_left(ends, goal)]) for ends in offsets))
                yield pa.record_batch({n: _read(branches[n], start, stop) for n in wanted})
                start = stop


def survey(file: File, options: TableOptions) -> Part:
    with _open(file) as directory:
        # A file cut short may still have its directory, and would fail only when it is read.
        if directory.file.fEND > file.size > 0:
            raise EOFError(f"it has {file.size} of its {directory.file.fEND} bytes")
        name = _choose_tree(directory, file, options.tree)
        tree = directory[name]
        if isinstance(tree, uproot.TTree):
            fields = by_name(_branch_field(*item) for item in _branches(tree).items())
        else:
            form = tree.to_akform()[0]
            fields = by_name(map(_ntuple_field, form.fields, form.contents))
        clusters = [int(c.num_first_entry) for c in getattr(tree, "cluster_summaries", [])]
        return RootPart(file, fields, (0, *clusters[1:], int(tree.num_entries)), name)


@contextmanager
def _open(file: File) -> Iterator[Any]:
    # From a stream, since uproot reads a colon in a path as the start of an object's name.
    with file.open(cache_type="none") as stream, uproot.open(stream, array_cache=None) as directory:
        yield directory


def _choose_tree(directory: Any, file: File, asked: str | None) -> str:
    """Without a cycle in its name, uproot opens the highest."""
    kinds = directory.classnames(cycle=False)
    trees = [name for name, kind in kinds.items() if kind in _TREES]
    if not trees:
        raise TableError(f"{file.name} holds no TTree or RNTuple. Leave it out.")
    if asked is None and len(trees) == 1:
        return trees[0]
    if asked is None or asked.partition(";")[0] not in trees:
        raise TableError(f"{file.name} holds the trees {listing(trees)}. Choose one with tree=.")
    return asked


def _branches(tree: Any) -> dict[str, Any]:
    if isinstance(tree, uproot.TTree):
        return dict(tree.iteritems(recursive=True))
    return {field.name: field for field in tree.fields}


def _branch_field(name: str, branch: Any) -> Field:
    kind = branch.interpretation
    if isinstance(kind, uproot.AsStrings):
        return Field(name, TEXT)
    if isinstance(kind, uproot.interpretation.numerical.Numerical):
        dtype = kind.to_dtype
        if dtype.base.kind in "biuf" and len(dtype.shape) < 2:
            return Field(name, dtype.base.newbyteorder("="), dtype.shape)
    return Field(name, None, left_out=branch.typename)


def _ntuple_field(name: str, form: Any) -> Field:
    field = field_of(name, _as_arrow(awkward.Array(form.length_zero_array())).type)
    return field._replace(has_nulls=form.is_option)


def _read(branch: Any, start: int, stop: int) -> Any:
    rows = {"entry_start": start, "entry_stop": stop}
    if "." in branch.name and not isinstance(branch, uproot.TBranch):  # It would mean a subfield.
        return _as_arrow(branch.ntuple.arrays(filter_name=branch.name.__eq__, **rows)[branch.name])
    return _as_arrow(branch.array(**rows))


def _as_arrow(values: Any) -> Any:
    return awkward.to_arrow(values, extensionarray=False)
