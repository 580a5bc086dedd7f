"""Writes a zip of files in today's formats, with the results that they must always give.

Run it once when a format gets a new version, and never replace an earlier zip.
Usage: python tests/formats/make.py STORE NEW.zip
"""

import json
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import fsspec
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB

import dquant as dq

store, target = map(Path, sys.argv[1:])
events = dq.open_events(store).compute()
small, large = events.isel(event=slice(40)), dq.simulate(2100, {"a": 0.5, "b": 0.5}, n_features=2)
names = [n for n in dq.mixture.__all__ if n not in ("Quantifier", "GKDEyML", "estimate")]
models = {name: getattr(dq, name)().fit(small) for name in names}
models["exact"] = dq.KDEyML("precomputed", exact=True).fit(small)
models["anchors"] = dq.EDy("precomputed").fit(large)
models["forest"] = dq.GPACC(RandomForestClassifier(2, max_depth=2), cv=2).fit(small)
frozen = HistGradientBoostingClassifier(max_iter=2).fit(events.features.values, events.label.values)
models["frozen"] = dq.GPACC(FrozenEstimator(frozen)).fit(small)
models["skops"] = dq.GPACC(GaussianNB(), cv=2).fit(small)
for name, representation in {
    "metric": dq.DistanceRepresentation("mahalanobis"),
    "polynomial": dq.KernelMeanRepresentation("poly"),
    "hard": dq.HardPredictionRepresentation(),
    "soft": dq.SoftPredictionRepresentation(),
}.items():
    models[name] = dq.Quantifier(representation).fit(small)

with tempfile.TemporaryDirectory() as scratch:
    folder, hdx = Path(scratch), models["HDx"]
    shutil.copytree(store, folder / "events.zarr")
    for name, model in models.items():
        model.save(folder / "models" / f"{name}.dq")
    results = {name: model.predict(events).values.tolist() for name, model in models.items()}
    (folder / "results.json").write_text(json.dumps(results))
    hdx.tally(events, by=["time:day", "label"]).save(folder / "tally.dq")
    hdx.estimate(folder / "events.zarr", by="time:day", state=folder / "state-of-store")
    table = events.features.to_pandas().to_csv(index=False).encode()
    (folder / "0.csv").write_bytes(table)
    fsspec.filesystem("memory").pipe("/formats/0.csv", table)  # A path that every machine has.
    hdx.estimate("memory://formats", state=folder / "state-of-files")
    dq.ingest("memory://formats", folder / "ingested.zarr")
    with zipfile.ZipFile(target, "x", zipfile.ZIP_LZMA) as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and path.name != "lock":
                archive.write(path, path.relative_to(folder))
