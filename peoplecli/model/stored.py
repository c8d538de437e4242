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

FORMAT_VERSION = 4

Document = dict[str, Any]
_T = TypeVar("_T")


def to_json(value: object) -> Any:
    """Dataclasses, structs and arrays as plain dictionaries and lists."""
    return msgspec.to_builtins(value, enc_hook=lambda array: array.tolist())


def from_json(stored: object, kind: type[_T]) -> _T:
    """Raises a ValueError if `stored` is not of this kind."""
    try:
        return msgspec.convert(stored, kind, dec_hook=lambda _, cells: np.array(cells))
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error


def checksum(stored: object, blobs: Iterable[bytes] = ()) -> str:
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
    """Records whether a refit ran. Format 2 left that to be told from the settings."""
    config = document["config"]
    has_test_file = bool(document["origin"] and document["origin"]["test"])
    was_asked = any(config.get(name) for name in ("refit", "folds", "series"))
    holdout = document["card"].setdefault("holdout", {})
    holdout["refitted"] = was_asked and not has_test_file and document["run"]["test_rows"] > 0


def migrate_model(document: Document, extras: dict[str, Array]) -> Document:
    """A model's document of format 1 as format 2. Its `extras` are changed to match."""
    card, run, origin = migrate_card(document["card"]), document["run"], document["origin"]
    numbers = [c for c in card["schema"]["features"] if "levels" not in c]
    for column, means in zip(numbers, extras.pop("background", ()), strict=False):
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
    files = {
        key: [own | {"bundled": own["sample"] and f"people_{own['sample']}.tsv"}] if own else []
        for key in ("data", "test")
        for own in [origin[key]]
    }
    n_test = card["calibration"]["rows"] if card["calibration"] else 0
    counts = {"rows": card["training_rows"] + n_test * (not files["test"]), "test_rows": n_test}
    return document | {"config": config, "run": run | counts, "origin": origin | files}
