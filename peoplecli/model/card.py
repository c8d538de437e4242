"""What a model file and its export both say about the model."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import msgspec
import numpy as np

from peoplecli.arrays import Flags, Floats
from peoplecli.config import NetworkName, real_number
from peoplecli.errors import ModelError, UsageError
from peoplecli.events import Note, Progress
from peoplecli.forecasting.outlook import Outlook
from peoplecli.messages import counted, listed, option
from peoplecli.schema.columns import CategoryColumn, NumberColumn
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.encoded import decode_layout
from peoplecli.tables.options import ReadOptions, check_options
from peoplecli.tables.reader import Source, open_table
from peoplecli.tables.table import Table
from peoplecli.tables.text import BLOCK_BYTES
from peoplecli.tasks.conformal import Calibration, widened

# With fewer held-out groups, a coverage of 90% is often several points off.
_ENOUGH_GROUPS = 30


class Holdout(msgspec.Struct, frozen=True):
    """How the test rows were held out, and whether the model has since learnt from them."""

    by_time: bool = False
    refitted: bool = False
    groups: int | None = None

    def doubts(self) -> list[str]:
        """Each reason why new rows may not be covered as often as the held-out ones were."""
        doubts = []
        if self.by_time:
            doubts.append("later rows may differ from the period that it was set on")
        if self.groups is not None and self.groups < _ENOUGH_GROUPS:
            groups = counted(self.groups, "held-out group")
            doubts.append(f"it rests on {groups}, and new groups may be covered far less often")
        return doubts


class Card(msgspec.Struct, frozen=True, kw_only=True):
    """A model's description. It holds no file path and no training row.

    `preset` names a built-in task, whose model also reads the articles' encoded layouts. `profiles`
    are the distributions that predictions are expected to have, each from `profiled_rows` rows.
    `fingerprint` is a hash of the other fields, the architecture and the weights. `reliance` has
    each column's share of what a row tells the model, in row order, or 0 where an empty cell does
    not mean "not known". A model that does not average over unknown cells has none.
    """

    schema: Schema
    network: NetworkName
    preset: str | None
    training_rows: int
    calibration: Calibration | None = None
    holdout: Holdout = Holdout()
    outlook: Outlook | None = None
    profiles: list[NumberColumn] = []
    profiled_rows: int = 0
    fingerprint: str = ""
    reliance: list[float] = []

    def open(
        self,
        source: Source | Sequence[Source],
        options: ReadOptions,
        extras: Sequence[str] = (),
        block_bytes: int = BLOCK_BYTES,
    ) -> AbstractContextManager[Table]:
        """Open a table that should hold this model's columns, and the `extras`."""
        is_preset = bool(self.preset)
        return open_for_schema(self.schema, source, options, extras, is_preset, block_bytes)

    def unknown_cells(self, rows: Rows) -> Flags:
        """`[columns, N]` flags for the empty cells that the model averages over."""
        is_complete = np.array(self.reliance or [0] * len(rows.columns)) > 0
        return rows.empty_cells & is_complete[:, None]

    def cutoffs(self, coverage: float | None, rows: Rows | None = None) -> Floats | None:
        """What the target needs to make prediction sets or intervals of this coverage.

        They are those of whole rows, unless `rows` are given and some have unknown cells.
        """
        if coverage is None:
            return None
        name = option("coverage")
        coverage = real_number(name, coverage)
        if not 0 < coverage < 1:
            raise UsageError(f"{name} is a share between 0 and 1, such as 0.9, not {coverage}.")
        if self.outlook:
            return np.array([(1 - coverage) / 2, (1 + coverage) / 2])
        if self.calibration is None:
            raise ModelError(
                f"{name} needs held-out rows, and this model has none.",
                hint=f"Retrain it with {option('holdout', 0.2)} or "
                f"{option('test', metavar='FILE')}.",
            )
        self.calibration.check(coverage)
        target = self.schema.target
        cutoffs = target.cutoffs(self.calibration, coverage)
        if rows is None:
            return cutoffs
        is_unknown = self.unknown_cells(rows)
        if not is_unknown.any():
            return cutoffs
        unknown_shares = (np.array(self.reliance) @ is_unknown).clip(max=1)
        return widened(cutoffs, coverage, target.prior if target.classes else [], unknown_shares)

    def warn_of_uncovered(self, cutoffs: Floats | None, progress: Progress) -> None:
        """Warns, if a coverage was asked for, of whatever keeps it from holding as stated."""
        if cutoffs is None:
            return
        # The ranges of a series come from the backtest of the fit that ships.
        holdout = Holdout(by_time=True) if self.outlook else self.holdout
        doubts = holdout.doubts()
        if doubts:
            progress(Note(f"The coverage is not guaranteed: {'; '.join(doubts)}.", warning=True))
        if np.isinf(cutoffs).any():
            pairs = zip(self.schema.target.classes, cutoffs, strict=True)
            rare = listed(label for label, cutoff in pairs if np.isinf(cutoff))
            text = f"Too few held-out rows have the class {rare} for this coverage"
            progress(Note(f"{text}, so it is in every prediction set.", warning=True))

    def without_pooled_names(self) -> "Card":
        """The card without the names of rare category values, which format 1 stored."""
        features = [
            column.without_pooled_names() if isinstance(column, CategoryColumn) else column
            for column in self.schema.features
        ]
        schema = msgspec.structs.replace(self.schema, features=features)
        return msgspec.structs.replace(self, schema=schema)


def open_for_schema(
    schema: Schema,
    source: Source | Sequence[Source],
    options: ReadOptions,
    extras: Sequence[str],
    is_preset: bool,
    block_bytes: int = BLOCK_BYTES,
) -> AbstractContextManager[Table]:
    """Open a table that should hold a schema's features, and the `extras`."""
    check_options(options)
    return open_table(
        source,
        replace(options, missing=[*schema.missing, *options.missing]),
        [*schema.spelt_names, *extras],
        decoder=decode_layout if is_preset else None,
        block_bytes=block_bytes,
    )
