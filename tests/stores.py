"""zarr stores that watch or disturb what passes through them."""

from collections import Counter

from zarr.storage import LocalStore, WrapperStore

METADATA_FILES = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


class CountingStore(WrapperStore):
    """Counts the reads of each chunk key in `reads`. Takes a Store or a path.

    Opening reads the chunks of `feature` and `component`. Reads in other processes are not seen.
    """

    def __init__(self, store, reads=None):
        super().__init__(store if hasattr(store, "get") else LocalStore(store))
        self.reads = Counter() if reads is None else reads

    def _with_store(self, store):
        return CountingStore(store, self.reads)

    async def get(self, key, prototype, byte_range=None):
        if not key.endswith(METADATA_FILES) and not key.startswith("_dquant/"):
            self.reads[key] += 1
        return await super().get(key, prototype, byte_range)


class FailingStore(WrapperStore):
    """Takes `allowed` writes, fails just after the last, and refuses all later ones."""

    def __init__(self, store, allowed=0):
        super().__init__(store)
        self.allowed = allowed

    async def set(self, key, value):
        self.allowed -= 1
        left = self.allowed
        if left >= 0:
            await super().set(key, value)
        if left <= 0:
            raise OSError("The disk is gone.")
