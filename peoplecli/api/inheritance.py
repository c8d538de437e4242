"""What `train` and `compare` take from an earlier model, and what a new training loses."""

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
from peoplecli.tables.cells import normalize
from peoplecli.tables.table import Table

_COLUMN_SETTINGS = ("target", *SINGLE_COLUMNS, *COLUMN_LISTS)
# A column that is newly named by one setting of a set is no longer named by the others.
_RIVAL_LISTS = (
    {"ignore", "categorical", "numeric", "text"},
    {"ignore", "increasing", "decreasing"},
    {"ignore", "series"},
)


def for_training(like: Model, given: Mapping[str, Any], *, has_test: bool) -> dict[str, Any]:
    """What a training inherits: the model's target, and the settings that its user chose."""
    ruled_out = set()
    if has_test:
        ruled_out |= {"holdout", "folds", "ahead", "refit"}
    if given.get("holdout") == 0:
        ruled_out.add("refit")
    if normalize(given.get("target", like.target)) != normalize(like.target):
        ruled_out |= {"positive", "task", "loss", "quantile"}
    earlier = {"target": like.config.target} | _chosen_settings(like)
    return _inherit(earlier, given, replaced={*given, *ruled_out})


def for_comparison(saved: Model, given: Mapping[str, Any], *, has_losses: bool) -> dict[str, Any]:
    """All the settings of a comparison: the model's task, columns and objective, and the `given`.

    The candidates bring their own ways to train. A given list of columns extends the model's.
    """
    config = saved.config
    names = (*COLUMN_LISTS, *SINGLE_COLUMNS, "unique", "on_error")
    earlier = {name: getattr(config, name) for name in names}
    earlier |= {"target": saved.target, "task": saved.task}
    if not has_losses:
        earlier["quantile"] = config.quantile
        if saved.task == "regression" and given.get("task") != "classification":
            # With a new --exposure, or a quantile, inherit the loss only if the user chose it.
            keeps_loss_as_run = not (given.get("exposure") or config.quantile)
            earlier["loss"] = saved.run.loss if keeps_loss_as_run else config.loss

    changes = {name: value for name, value in given.items() if value}
    inherited = _inherit(earlier, changes, replaced=changes.keys() - COLUMN_LISTS)
    lists = {name: (*inherited.get(name, ()), *changes.get(name, ())) for name in COLUMN_LISTS}
    return dict(given) | inherited | lists


def _inherit(
    earlier: Mapping[str, Any], given: Mapping[str, Any], replaced: Collection[str]
) -> dict[str, Any]:
    """The `earlier` settings, less the `replaced` ones and whatever contradicts the `given`."""
    dropped = set(replaced)
    for _, *pair in EXCLUSIVE:
        if given.keys() & pair:
            dropped.update(pair)
    settings = {name: value for name, value in earlier.items() if name not in dropped}
    for name in settings.keys() & COLUMN_LISTS:
        rivals = {rival for group in _RIVAL_LISTS if name in group for rival in group}
        claimed = _normalized(*(given.get(rival) for rival in (*rivals, "target")))
        settings[name] = tuple(
            column for column in settings[name] if normalize(column) not in claimed
        )
    return {name: value for name, value in settings.items() if value != ()}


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


def find_new_columns(like: Model, config: Config, table: Table, progress: Progress) -> list[str]:
    """The columns that neither the model nor a setting knows. Raises if a named one is absent."""
    _require_inherited_columns(like, config, table)
    if like.card.preset:  # A built-in task has its own columns, and leaves out any other.
        return []
    header = table.header
    absent = [name for name in like.features if not header.has(name)]
    if absent:
        text = f"{table.name} lacks {listed(absent)}, so this model does without."
        progress(Note(text, warning=True))

    schema = like.card.schema
    known = _normalized([column.name for column in (*schema.features, *schema.left_out)])
    known -= _normalized(_left_out_as_new(like))
    known |= _normalized(*(getattr(config, setting) for setting in _COLUMN_SETTINGS))
    new = []
    for position in header.distinct():
        column = header.names[position]
        # A column of objects is known by its members, such as `home.area`.
        members = [header.names[member] for member in table.members.get(position, ())]
        has_known_member = not known.isdisjoint(_normalized(members))
        is_known_by_members = has_known_member and normalize(column) not in known
        names = members if is_known_by_members else [column]
        new += [name for name in names if name and normalize(name) not in known]
    if new:
        text = f"Left out {listed(new)}, which {quoted(like.name)} did not have and callers lack."
        example = option("categorical", new[0])
        progress(Note(text, hint=f"To learn from a new column, give its kind, such as {example}."))
    return new


def _require_inherited_columns(like: Model, config: Config, table: Table) -> None:
    for setting in _COLUMN_SETTINGS:
        inherited = column_names(getattr(like.config, setting))
        for name in column_names(getattr(config, setting)):
            if name in inherited and not table.header.has(name):
                raise DataError(
                    f"{table.name} has no column {quoted(name)}, which {quoted(like.name)} names "
                    f"with {option(setting)}.",
                    hint=f'Add it, or change the command that "people info {like.name}" shows.',
                )


def without_absent_columns(
    config: Config, given: Mapping[str, Any], table: Table, progress: Progress
) -> dict[str, Any]:
    """Changes to a comparison's config that drop inherited columns which the table lacks."""
    has_column = table.header.has
    changes: dict[str, Any] = {}
    for setting in COLUMN_LISTS:
        asked = given.get(setting, ())
        names = getattr(config, setting)
        changes[setting] = [name for name in names if has_column(name) or name in asked]
    for setting in SINGLE_COLUMNS:
        name = getattr(config, setting)
        if name is not None and name != given.get(setting) and not has_column(name):
            changes[setting] = None
            text = f"The rows have no {quoted(name)}, so the model's {option(setting)} is left out."
            progress(Note(text, warning=True))
    return changes


def lost_settings(earlier: Model, model: Model, given: Collection[str]) -> str:
    """The flags that the earlier model had and this one lacks, unless one was `given` anew."""
    old = flags_of(earlier) | {"ignore": _chosen_settings(earlier)["ignore"]}
    new = flags_of(model) | {"holdout": model.config.holdout}
    if model.config.split_time is not None:
        old.pop("refit", None)  # A split by time always refits.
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
    new = _left_out_as_new(model)
    return settings | {"ignore": tuple(name for name in model.config.ignore if name not in new)}


def _left_out_as_new(model: Model) -> list[str]:
    return model.origin.new_columns if model.origin else []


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
