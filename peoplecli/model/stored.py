"""The one way in which stored JSON is written, checked, migrated and loaded.

A file of a newer format is refused, an older one is migrated, and an unknown key is ignored.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
import numpy as np

from peoplecli.arrays import Array
from peoplecli.errors import ModelError

FORMAT_VERSION = 5

Document = dict[str, Any]
_T = TypeVar("_T")


def to_json(value: object) -> Any:
    """Dataclasses, structs and arrays as plain dictionaries and lists."""
    return msgspec.to_builtins(value, enc_hook=lambda array: array.tolist())


def from_json(stored: object, kind: type[_T]) -> _T:
    """The inverse of `to_json`. Raises a ValueError if `stored` is not of this kind."""
    try:
        return msgspec.convert(stored, kind, dec_hook=lambda _, values: np.array(values))
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error


def checksum(stored: object, blobs: Iterable[bytes] = ()) -> str:
    """The SHA-256 of a value's JSON, with sorted keys, followed by the `blobs`."""
    digest = hashlib.sha256(json.dumps(stored, sort_keys=True).encode())
    for blob in blobs:
        digest.update(blob)
    return digest.hexdigest()


def check_version(source: str, version: int) -> int:
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{source} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "release reads. Upgrade peoplecli."
        )
    return version


def migrate_card(card: Document) -> Document:
    """A card of format 1 as format 2."""
    schema = card["schema"]
    schema["target"]["task"] = "classification"
    for column in schema["features"]:
        column["pooled"] = len(column.get("rare", ()))
    return card


def migrate_refit(document: Document) -> None:
    """Record whether a refit ran, which formats before 4 only imply through their settings."""
    config = document["config"]
    has_test_file = bool(document["origin"] and document["origin"]["test"])
    was_asked = any(config.get(name) for name in ("refit", "folds", "series"))
    holdout = document["card"].setdefault("holdout", {})
    holdout["refitted"] = was_asked and not has_test_file and document["run"]["test_rows"] > 0


def migrate_model(document: Document, extras: dict[str, Array]) -> Document:
    """A model's document of format 1 as format 2. Its `extras` are changed to match."""
    card = migrate_card(document["card"])
    run = document["run"]
    origin = document["origin"]

    number_columns = [column for column in card["schema"]["features"] if "levels" not in column]
    for column, means in zip(number_columns, extras.pop("background", ()), strict=False):
        column["typical"] = [None if np.isnan(mean) else float(mean) for mean in means]
    for old, new in {"test_labels": "test_targets", "test_probabilities": "test_outputs"}.items():
        if old in extras:
            extras[new] = extras.pop(old)

    target = card["schema"]["target"]
    config = {
        "target": target["name"],
        "positive": target["positive"],
        "network": card["network"],
        **{key: origin[key] for key in ("ignore", "categorical", "numeric", "holdout")},
        **{key: run[key] for key in ("loss", "recipe", "seed")},
        **run["overrides"],
    }
    files = {key: _migrate_data_file(origin[key]) for key in ("data", "test")}
    n_test_rows = card["calibration"]["rows"] if card["calibration"] else 0
    n_rows = card["training_rows"]
    if not files["test"]:  # The test rows were held out from the data.
        n_rows += n_test_rows
    run = run | {"rows": n_rows, "test_rows": n_test_rows}
    return document | {"config": config, "run": run, "origin": origin | files}


def _migrate_data_file(file: Document | None) -> list[Document]:
    """Format 1's one file, if it has one, as format 2's list of files."""
    if not file:
        return []
    bundled = f"people_{file['sample']}.tsv" if file["sample"] else None
    return [file | {"bundled": bundled}]
