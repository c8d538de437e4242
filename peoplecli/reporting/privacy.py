"""Keeps the words and values of few rows, such as a person's name, off a page that is shared."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import msgspec
import numpy as np

from peoplecli.evaluation.effects import Effect
from peoplecli.evaluation.grids import FEWEST_NAMED
from peoplecli.evaluation.groups import EMPTY, OTHER, Groups
from peoplecli.messages import quoted
from peoplecli.model.card import Card
from peoplecli.schema.columns import CategoryColumn
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import FIRST_LEVEL
from peoplecli.tables.cells import normalize

_HIDDEN = "(not shown)"
_RANGE = re.compile(r"-?\d[\d,.e+-]* to -?\d[\d,.e+-]*")


class Privacy:
    """Hides a value unless `FEWEST_NAMED` rows have it, in training or among those reported on."""

    def __init__(self, card: Card) -> None:
        self._schema = card.schema
        self._common_values: dict[str, set[str]] = {}
        for column in card.schema.categories:
            self._common_values[normalize(column.name)] = {
                level
                for level, share in zip(column.levels, column.shares[FIRST_LEVEL:], strict=True)
                if round(share * card.training_rows) >= FEWEST_NAMED
            }
        self._common_values[normalize(card.schema.target.name)] = set(card.schema.target.classes)

    def _may_name(self, column: str, value: object, n_rows: int = 0) -> bool:
        return n_rows >= FEWEST_NAMED or value in self._common_values.get(normalize(column), ())

    def redacted_schema(self) -> Schema:
        """The schema without the names of its rare categories."""
        features = list(self._schema.features)
        for index, column in enumerate(features):
            if isinstance(column, CategoryColumn):
                levels = [v if self._may_name(column.name, v) else _HIDDEN for v in column.levels]
                features[index] = msgspec.structs.replace(column, levels=levels)
        return msgspec.structs.replace(self._schema, features=features)

    def redact_groups(self, column: str, groups: Groups) -> Groups:
        """The groups, with those of rare values pooled. A range of numbers names no value."""
        named = {}
        pooled = []
        for value, rows in groups:
            is_anonymous = value == EMPTY or _RANGE.fullmatch(value)
            if value != OTHER and (is_anonymous or self._may_name(column, value, len(rows))):
                named[value] = rows
            else:
                pooled.append(rows)
        if pooled:
            named[OTHER] = np.concatenate(pooled)
        return list(named.items())

    def redact_effect(self, column: str, effect: Effect) -> Effect:
        """The effect without its rare categories. That of a text has only common words anyway."""
        if normalize(column) not in self._common_values:
            return effect
        pairs = zip(effect.values, effect.rows, strict=True)
        is_kept = [self._may_name(column, value, n_rows) for value, n_rows in pairs]
        values = list(compress(map(str, effect.values), is_kept))
        redacted = replace(effect, values=values, rows=list(compress(effect.rows, is_kept)))
        if not isinstance(effect.predictions, dict):
            return replace(redacted, predictions=list(compress(effect.predictions, is_kept)))
        curves = {name: list(compress(y, is_kept)) for name, y in effect.predictions.items()}
        return replace(redacted, predictions=curves)

    def redact_message(self, text: str, names: Iterable[str] = ()) -> str:
        """The message, quoting only columns, classes, common categories and these `names`."""
        columns = (*self._schema.features, *self._schema.left_out, self._schema.target)
        allowed = [*names, *(column.name for column in columns)]
        for values in self._common_values.values():
            allowed += values
        pattern = "|".join(re.escape(quote) for quote in map(quoted, allowed) if quote in text)
        # The parts at odd positions are the allowed quotations.
        parts = re.split(f"({pattern})", text) if pattern else [text]
        # A value may itself hold quotation marks, so hide all from a part's first mark to its last.
        parts[::2] = [re.sub('".*"', _HIDDEN, part) for part in parts[::2]]
        return "".join(parts)
