"""What a model file and its export both say about the model."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from typing import Any

from peoplecli.choices import NetworkName
from peoplecli.errors import ModelError, UsageError
from peoplecli.model.conformal import Calibration
from peoplecli.presets import decoder_for
from peoplecli.schema.columns import Schema
from peoplecli.schema.reading import expected_names
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, open_table
from peoplecli.tables.table import Table
from peoplecli.tables.text import BLOCK_BYTES

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Card:
    """Holds no path and no row of data. `fingerprint` covers the rest and the weights."""

    schema: Schema
    network: NetworkName
    preset: str | None
    training_rows: int
    calibration: Calibration | None
    fingerprint: str = ""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Card":
        calibration = stored["calibration"]
        return cls(
            schema=Schema.from_json(stored["schema"]),
            network=stored["network"],
            preset=stored["preset"],
            training_rows=stored["training_rows"],
            calibration=calibration and Calibration(**calibration),
            fingerprint=stored["fingerprint"],
        )

    def open(
        self,
        source: Source,
        options: ReadOptions,
        extras: Sequence[str] = (),
        block_bytes: int = BLOCK_BYTES,
    ) -> AbstractContextManager[Table]:
        """Open a table that should hold this model's columns, and the `extras`."""
        return open_table(
            source,
            replace(options, missing=[*self.schema.missing, *options.missing]),
            [*expected_names(self.schema), *extras],
            decoder=decoder_for(self.preset),
            block_bytes=block_bytes,
        )

    def check_threshold(self, threshold: float | None) -> None:
        if threshold is None:
            return
        if not 0 <= threshold <= 1:
            raise UsageError(f"--threshold is a probability from 0 to 1, not {threshold}.")
        if self.schema.target.positive is None:
            count = len(self.schema.target.classes)
            raise UsageError(f"--threshold needs two classes, and this model has {count}.")

    def set_floor(self, coverage: float) -> float:
        """The least probability that puts a class into a prediction set of this coverage."""
        if not 0 < coverage < 1:
            raise UsageError(f"--coverage is a share between 0 and 1, such as 0.9, not {coverage}.")
        if self.calibration is None:
            raise ModelError(
                "--coverage needs held-out rows, and this model has none. "
                "Retrain it with --holdout 0.2 or --test FILE."
            )
        return self.calibration.floor(coverage)


def checksum(stored: object, blobs: Iterable[bytes] = ()) -> str:
    digest = hashlib.sha256(json.dumps(stored, sort_keys=True).encode())
    for blob in blobs:
        digest.update(blob)
    return digest.hexdigest()


def check_version(source: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{source} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "release reads. Upgrade peoplecli."
        )
