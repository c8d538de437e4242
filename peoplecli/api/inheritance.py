"""What `train` and `compare` take from an earlier model, and what a new training loses."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from peoplecli.config import COLUMN_LISTS, EXCLUSIVE, SINGLE_COLUMNS, Config, column_names
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.messages import listed, option, quoted
from peoplecli.model.command import flags_of, settings_of
from peoplecli.model.model import Model
from peoplecli.model.origin import label_of
from peoplecli.presets import PRESETS
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.kept import Contract
from peoplecli.tables.cells import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.table import Table

# A column that is newly named by one setting of a set is no longer named by the others.
_RIVAL_LISTS = (
    {"ignore", "categorical", "numeric", "text"},
    {"ignore", "increasing", "decreasing"},
    {"ignore", "series"},
)


def settings_for(
    like: Model, given: Mapping[str, Any], *, has_test: bool = False
) -> dict[str, Any]:
    """The model's target and the settings that its user chose, less what contradicts the `given`.

    A list of columns is the model's, extended by the given one.
    """
    dropped = set(given) - set(COLUMN_LISTS)
    if has_test:
        dropped |= {"holdout", "folds", "ahead", "refit"}
    if given.get("holdout") == 0 or given.get("folds"):
        dropped.add("refit")
    if normalize(given.get("target", like.target)) != normalize(like.target):
        dropped |= {"positive", "task", "loss", "quantile"}
    for _, *pair in EXCLUSIVE:
        if given.keys() & pair:
            dropped.update(pair)
    earlier = {"target": like.config.target} | _chosen_settings(like)
    settings = {name: value for name, value in earlier.items() if name not in dropped}
    for name in settings.keys() & COLUMN_LISTS:
        rivals = {rival for group in _RIVAL_LISTS if name in group for rival in group}
        claimed = _normalized(*(given.get(rival) for rival in (*rivals, "target")))
        kept = [column for column in settings[name] if normalize(column) not in claimed]
        settings[name] = (*kept, *given.get(name, ()))
    return {name: value for name, value in settings.items() if value != ()}


def contract_of(like: Model, given: Mapping[str, Any]) -> Contract:
    """What the model's callers rely on. A period that is only given again changes nothing."""
    repeated = [
        name for name in ("every", "combine") if given.get(name) == getattr(like.config, name)
    ]
    changes = {name: value for name, value in given.items() if name not in repeated}
    has_binary_rule = like.rule is not None and like.rule.costs is None
    return Contract(like.card.schema, changes, has_binary_rule)


def options_for(like: Model, given: ReadOptions) -> ReadOptions:
    """The model's reading options under the `given`. Words for a missing value add up."""
    options = like.origin.options.overlaid(given) if like.origin else given
    missing = tuple(dict.fromkeys([*like.card.schema.missing, *given.missing]))
    return replace(options, missing=missing)


def announce(like: Model, inherited: Mapping[str, Any], progress: Progress) -> None:
    """Says what is taken from the model, and what its file does not record."""
    settings = settings_of(like)
    reading = {name: value for name, value in flags_of(like).items() if name not in settings}
    flags = _as_flags({**inherited, **reading})
    progress(Note(f"Taken from {quoted(like.name)}: {flags or 'nothing more'}."))
    if like.origin and like.origin.test and not like.origin.test[0].bundled:
        text = f"Its test rows came from {label_of(like.origin.test)}, which is not read again."
        progress(Note(text))
    if like.trained is None:
        text = (
            f"{quoted(like.name)} is a file of format 1 or 2. It does not record which rows set a "
            "decision, nor in format 1 whether its network, loss and positive class were chosen "
            "or defaults. They are kept as they ran, and newer settings take their defaults."
        )
        progress(Note(text))


def for_table(config: Config, contract: Contract, table: Table) -> Config:
    """The config less its settings for earlier columns that the table lacks and need not have.

    A column that the earlier model used may be absent only if `--ignore` is given for it.
    """
    schema = contract.schema
    header = table.header
    present = schema.positions(header)
    absent_features = [column.name for column in schema.features if column.name not in present]
    needed = [name for name in absent_features if not contract.is_named(name, ("ignore",))]
    for setting in SINGLE_COLUMNS:
        name = getattr(config, setting)
        if name is not None and setting not in contract.given and not header.has(name):
            if contract.is_named(name, ("ignore",)):
                config = replace(config, **{setting: None})  # type: ignore[arg-type]
            elif name not in needed:
                needed.append(name)
    if needed:
        flags = " ".join(option("ignore", name) for name in needed[:5])
        raise DataError(
            f"{table.name} lacks {listed(needed)}, which the earlier model uses.",
            hint=f"Add what it lacks, or do without by giving {flags}.",
        )
    absent_others = [column.name for column in schema.left_out if not header.has(column.name)]
    absent = _normalized(absent_features, absent_others)
    lists: dict[str, Any] = {
        setting: [name for name in getattr(config, setting) if normalize(name) not in absent]
        for setting in COLUMN_LISTS
    }
    return replace(config, **lists)


def unused_columns(dataset: Dataset, progress: Progress) -> list[str]:
    """The columns that are ignored only because the earlier model did not use them."""
    names = [
        column.name
        for column in dataset.columns
        if column.is_ignored and "ignore" not in column.roles
    ]
    if names:
        text = f"Left out {listed(names)}, which the earlier model did not use and callers lack."
        example = option("categorical", names[0])
        progress(Note(text, hint=f"To learn from such a column, give its kind, as in {example}."))
    return names


def lost_settings(earlier: Model, model: Model, given: Collection[str]) -> str:
    """The flags that the earlier model had and this one lacks, unless one was `given` anew."""
    old = flags_of(earlier) | {"ignore": _chosen_settings(earlier)["ignore"]}
    new = flags_of(model) | {"holdout": model.config.holdout}
    if old.get("refit"):
        del old["refit"]  # It is the default.
    lost = {}
    for name, value in old.items():
        if name in (*COLUMN_LISTS, "missing"):
            kept = _normalized(new.get(name))
            lost[name] = [item for item in value if normalize(item) not in kept]
        elif name not in given and new.get(name) != value:
            lost[name] = value
    return _as_flags(lost)


def _chosen_settings(model: Model) -> dict[str, Any]:
    """The settings that the model's user chose, and not the tool or a built-in task."""
    settings = settings_of(model)
    preset = PRESETS.get(model.card.preset or "")
    if preset:
        for name in ("network", "loss"):
            if settings.get(name) == getattr(preset, name):
                del settings[name]
    new = model.origin.new_columns if model.origin else []
    return settings | {"ignore": tuple(name for name in model.config.ignore if name not in new)}


def _normalized(*settings: object) -> set[str]:
    """The column names in these settings' values, without case or padding."""
    return {normalize(name) for value in settings for name in column_names(value)}


def _as_flags(settings: Mapping[str, Any]) -> str:
    flags = []
    for name, setting in settings.items():
        values = setting if isinstance(setting, list | tuple) else [setting]
        if name == "columns":
            values = [",".join(values)]
        flags += [option(name, value) for value in values]
    return " ".join(flags)
