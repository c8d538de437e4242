"""Training again: what a new training takes from an earlier model, and what it loses."""

from collections.abc import Collection, Mapping
from typing import Any

from peoplecli.config import COLUMN_LISTS, EXCLUSIVE, SINGLE_COLUMNS, Config, column_names
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.messages import listed, option, quoted
from peoplecli.model.command import flags_of, settings_of
from peoplecli.model.model import Model
from peoplecli.model.origin import label_of
from peoplecli.presets import PRESETS
from peoplecli.tables.names import normalize
from peoplecli.tables.table import Table

# A column that is newly named by one setting of a set is no longer named by the others.
_RIVAL_LISTS = (
    {"ignore", "categorical", "numeric", "text"},
    {"ignore", "increasing", "decreasing"},
    {"ignore", "series"},
)


def inherited_settings(like: Model, given: Mapping[str, Any], *, has_test: bool) -> dict[str, Any]:
    """The model's target and settings, less those that the `given` ones replace or rule out."""
    replaced = set(given)
    for _, *pair in EXCLUSIVE:
        if given.keys() & pair:
            replaced.update(pair)
    if has_test:
        replaced |= {"holdout", "folds", "ahead", "refit"}
    if given.get("holdout") == 0:
        replaced.add("refit")
    if normalize(given.get("target", like.target)) != normalize(like.target):
        replaced |= {"positive", "task", "loss", "quantile"}
    settings = {"target": like.config.target} | _chosen(like)
    settings = {name: value for name, value in settings.items() if name not in replaced}
    for name in settings.keys() & COLUMN_LISTS:
        rivals = {other for each in _RIVAL_LISTS if name in each for other in each}
        taken = _keys(*(given.get(other) for other in (*rivals, "target")))
        settings[name] = tuple(each for each in settings[name] if normalize(each) not in taken)
    return {name: value for name, value in settings.items() if value != ()}


def announce(like: Model, inherited: Mapping[str, Any], progress: Progress) -> None:
    """Says what is taken from the model, and what its file does not record."""
    reading = {k: v for k, v in flags_of(like).items() if k not in settings_of(like)}
    flags = _spelt({**inherited, **reading})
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


def find_new_columns(like: Model, config: Config, table: Table, progress: Progress) -> list[str]:
    """The columns that neither the model nor a setting knows. Raises if a named one is absent."""
    header, schema = table.header, like.card.schema
    roles = ("target", *SINGLE_COLUMNS, *COLUMN_LISTS)
    for role in roles:
        for name in column_names(getattr(config, role)):
            if not header.has(name) and name in column_names(getattr(like.config, role)):
                raise DataError(
                    f"{table.name} has no column {quoted(name)}, which {quoted(like.name)} names "
                    f"with {option(role)}.",
                    hint=f'Add it, or change the command that "people info {like.name}" shows.',
                )
    if like.card.preset:  # A built-in task has its own columns, and leaves out any other.
        return []
    if absent := [name for name in like.features if not header.has(name)]:
        text = f"{table.name} lacks {listed(absent)}, so this model does without."
        progress(Note(text, warning=True))
    earlier = _keys([column.name for column in (*schema.features, *schema.left_out)])
    known = earlier - _keys(_left_out_as_new(like))
    known |= _keys(*(getattr(config, role) for role in roles))
    new = []
    for at in header.distinct():
        # A column of objects is known by its members, such as `home.area`.
        members = [header.names[member] for member in table.members.get(at, ())]
        is_opened = normalize(header.names[at]) not in known and _keys(members) & known
        names = members if is_opened else [header.names[at]]
        new += [name for name in names if name and normalize(name) not in known]
    if new:
        text = f"Left out {listed(new)}, which {quoted(like.name)} did not have and callers lack."
        hint = (
            f"To learn from a new column, give its kind, such as {option('categorical', new[0])}."
        )
        progress(Note(text, hint=hint))
    return new


def lost_settings(earlier: Model, model: Model, given: Collection[str]) -> str:
    """The flags that the earlier model had and this one lacks, unless one was `given` anew."""
    old = flags_of(earlier) | {"ignore": _chosen(earlier).get("ignore", ())}
    new = flags_of(model) | {"holdout": model.config.holdout}
    if model.config.split_time is not None:
        old.pop("refit", None)  # A split by time refits unasked.
    lost = {}
    for name, value in old.items():
        if name in (*COLUMN_LISTS, "missing"):
            lost[name] = [each for each in value if normalize(each) not in _keys(new.get(name))]
        elif name not in given and new.get(name) != value:
            lost[name] = value
    return _spelt(lost)


def _chosen(model: Model) -> dict[str, Any]:
    """The settings that the model's user chose, and not the tool or a built-in task."""
    settings = settings_of(model)
    if preset := PRESETS.get(model.card.preset or ""):
        own = {"network": preset.network, "loss": preset.loss}
        settings = {k: v for k, v in settings.items() if k not in own or own[k] != v}
    new = _left_out_as_new(model)
    return settings | {"ignore": tuple(name for name in model.config.ignore if name not in new)}


def _left_out_as_new(model: Model) -> list[str]:
    return model.origin.new_columns if model.origin else []


def _keys(*names: object) -> set[str]:
    """The names in these settings, however they are cased or padded."""
    return {normalize(name) for each in names for name in column_names(each)}


def _spelt(flags: Mapping[str, Any]) -> str:
    marks = []
    for name, given in flags.items():
        values = given if isinstance(given, list | tuple) else [given]
        values = [",".join(values)] if name == "columns" else values
        marks += [option(name, value) for value in values]
    return " ".join(marks)
