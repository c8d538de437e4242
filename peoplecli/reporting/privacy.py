"""Keeps the words and values of few rows, such as a person's name, off a page that is shared."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import msgspec
import numpy as np

from peoplecli.evaluation.effects import FEWEST_NAMED, Effect
from peoplecli.evaluation.groups import EMPTY, OTHER, Groups
from peoplecli.messages import quoted
from peoplecli.model.card import Card
from peoplecli.schema.columns import CategoryColumn
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import FIRST_LEVEL
from peoplecli.tables.names import normalize

_HIDDEN = "(not shown)"
_RANGE = re.compile(r"-?\d[\d,.e+-]* to -?\d[\d,.e+-]*")


class Privacy:
    """Hides a value unless `FEWEST_NAMED` rows have it, in training or among those reported on."""

    def __init__(self, card: Card) -> None:
        self._schema = card.schema
        self._common = {
            normalize(column.name): {
                level
                for level, share in zip(column.levels, column.shares[FIRST_LEVEL:], strict=True)
                if round(share * card.training_rows) >= FEWEST_NAMED
            }
            for column in card.schema.categories
        }
        self._common[normalize(card.schema.target.name)] = set(card.schema.target.classes)

    def _may_name(self, column: str, value: object, n_rows: int = 0) -> bool:
        return n_rows >= FEWEST_NAMED or value in self._common.get(normalize(column), ())

    def schema(self) -> Schema:
        """The schema to describe, without the names of its rare categories."""
        features = list(self._schema.features)
        for at, column in enumerate(features):
            if isinstance(column, CategoryColumn):
                levels = [v if self._may_name(column.name, v) else _HIDDEN for v in column.levels]
                features[at] = msgspec.structs.replace(column, levels=levels)
        return msgspec.structs.replace(self._schema, features=features)

    def groups(self, column: str, groups: Groups) -> Groups:
        """The groups, with those of rare values pooled. A range of numbers names no value."""
        named = {}
        pooled = []
        for value, rows in groups:
            is_safe = value == EMPTY or _RANGE.fullmatch(value)
            if value != OTHER and (is_safe or self._may_name(column, value, len(rows))):
                named[value] = rows
            else:
                pooled.append(rows)
        return [*named.items(), *([(OTHER, np.concatenate(pooled))] if pooled else [])]

    def effect(self, column: str, effect: Effect) -> Effect:
        """The effect, without its rare categories. Its words are common ones already."""
        if normalize(column) not in self._common:
            return effect
        pairs = zip(effect.values, effect.rows, strict=True)
        kept = [self._may_name(column, value, n_rows) for value, n_rows in pairs]
        predictions = effect.predictions
        return replace(
            effect,
            values=list(compress(map(str, effect.values), kept)),
            rows=list(compress(effect.rows, kept)),
            predictions={name: list(compress(each, kept)) for name, each in predictions.items()}
            if isinstance(predictions, dict)
            else list(compress(predictions, kept)),
        )

    def message(self, text: str, names: Iterable[str] = ()) -> str:
        """A message that quotes only columns, classes, common categories and these `names`."""
        columns = (*self._schema.features, *self._schema.left_out, self._schema.target)
        common = (value for values in self._common.values() for value in values)
        known = map(quoted, (*names, *(column.name for column in columns), *common))
        allowed = "|".join(re.escape(each) for each in known if each in text)
        parts = re.split(f"({allowed})", text) if allowed else [text]
        # A value may hold quotes itself, so all goes from the first other quote to the last.
        parts[::2] = [re.sub('".*"', _HIDDEN, part) for part in parts[::2]]
        return "".join(parts)
