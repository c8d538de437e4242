"""Where a model came from: the facts of its training, its promises, and its owner's notes."""

from datetime import datetime

from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.messages import counted, listed, percent, quoted
from peoplecli.model.command import shell_command, train_command
from peoplecli.model.model import Model
from peoplecli.model.origin import DataFile, label_of
from peoplecli.tables.text import TextReader, open_stream

MOST_BYTES = 1 << 20
_DOCUMENTS = (b"PK\x03\x04", b"%PDF", b"{\\rtf", b"\xd0\xcf\x11\xe0")
_AS_TEXT = "Save the notes as plain text in UTF-8."


def purpose(model: Model) -> str:
    target = model.card.schema.target
    what = quoted(model.target)
    if model.classes:
        what += f" ({listed(model.classes)})"
    elif target.quantile is not None:
        what = f"the {target.quantile:g} quantile of {what}"
    return f"This model predicts {what} from {counted(len(model.features), 'column')}."


def facts(model: Model) -> dict[str, str]:
    card = model.card
    schema = card.schema
    data = label_of(model.origin.data) if model.origin else "a table"
    if model.origin and model.origin.sampled_from:
        data += f", sampled from its {model.origin.sampled_from:,}"
    when = "Unknown: the model's file is too old to say."
    if model.trained:
        when = f"{datetime.fromisoformat(model.trained):%Y-%m-%d %H:%M} UTC"
    periods = [
        f"{quoted(c.name)} from {c.describe()}" for c in schema.numbers if c.name == schema.time
    ]
    blend = [f"{name} {share:.0%}" for name, share in model.run.members.items() if share >= 0.005]
    found = {
        "Trained": when,
        "Trained on": ", with ".join([f"{card.training_rows:,} rows of {data}", *periods]),
        "Tested on": _tested_on(model),
        "Network and loss": f"{model.network}, {model.run.loss}",
        "Blend learnt from": ", ".join(blend) if len(blend) > 1 else None,
        "Series": listed(schema.series),
        "Decision rule": schema.target.describe_rule(),
        "Fingerprint": card.fingerprint,
    }
    return {name: text for name, text in found.items() if text}


def _tested_on(model: Model) -> str:
    config = model.config
    rows = counted(model.run.test_rows, "row")
    if not model.run.test_rows:
        return "No held-out rows"
    if model.origin and model.origin.test:
        return f"{rows} of {label_of(model.origin.test)}"
    how = "at random"
    if config.split_time is not None:
        how = f"as the latest by {quoted(config.split_time)}"
    elif config.split_group is not None:
        how = f"in whole groups of {quoted(config.split_group)}"
    if config.folds:
        how = how.replace("as the latest", "in order of time,")
        return f"{rows}, in {config.folds} folds that were cut {how}"
    return f"{rows} ({percent(config.holdout)}), held out {how}"


def refit_notice(model: Model) -> str | None:
    """What the test metrics describe, where that is not the saved weights."""
    if not model.card.holdout.refitted or (model.origin and model.origin.test):
        return None
    seen = "Importance, effects, words and parity describe the saved model, which has seen them."
    if model.config.folds:
        return (
            "These metrics come from out-of-fold predictions: each row was predicted by a fit "
            f"that had not seen it. The saved model then learnt from all the rows. {seen}"
        )
    return (
        "The model was trained again on all rows. These metrics are those of the fit before the "
        f"refit, which had not seen the test rows. {seen}"
    )


def promises(model: Model) -> dict[str, str]:
    """What holds by construction, for each column that has a promise."""
    schema = model.card.schema
    what = "the prediction"
    if (target := schema.target).positive is not None:
        # A rule may have changed the positive class since.
        positive = target.with_positive(model.config.positive or target.classes[-1]).positive
        what = f"the probability of {quoted(positive or '')}"
    found = {
        name: f"All else equal, a larger {quoted(name)} never {verb} {what}."
        for verb, names in {"lowers": schema.increasing, "raises": schema.decreasing}.items()
        for name in names
    }
    if schema.exposure is not None:
        found[schema.exposure] = f"The prediction is proportional to {quoted(schema.exposure)}."
    return found


def commands(model: Model) -> list[str]:
    """Training, and then the decision if one is stored."""
    origin = model.origin
    data, test = (_labels(origin.data), _labels(origin.test)) if origin else (["FILE"], [])
    lines = [train_command(model, data, test)]
    if rule := model.rule:
        costs = [f"{label}={cost:g}" for label, cost in (rule.costs or {}).items()]
        flags = vars(rule) | {"costs": None, "cost": costs}
        lines.append(shell_command("decide", model.card.preset or model.name, flags))
    return lines


def _labels(files: list[DataFile]) -> list[str]:
    return [file.label if file.digest else "FILE" for file in files if not file.bundled]


def read_notes(path: str, progress: Progress) -> list[str]:
    """The file's lines, without the blank ones at either end."""
    content = b""
    with open_stream(path) as stream:
        if stream.start.startswith(_DOCUMENTS):
            raise DataError(f"{stream.name} is a formatted document, not text.", hint=_AS_TEXT)
        try:
            reader = TextReader(stream, None, MOST_BYTES)
            for lines in reader:
                if len(content := content + lines.data) > MOST_BYTES:
                    break
        except DataError as error:
            raise DataError(f"{stream.name} cannot be read as text.", hint=_AS_TEXT) from error
    if len(content) > MOST_BYTES:
        cause = f"{stream.name} is past the limit of {MOST_BYTES >> 20} MB for notes."
        raise DataError(cause, hint="Check that it is the right file.")
    if reader.notes():
        hint = "If its letters look wrong, save it as UTF-8."
        progress(Note(f"{stream.name} was read as Windows-1252.", hint=hint))
    if not (text := content.decode().rstrip().lstrip("\n")):
        progress(Note(f"{stream.name} is empty, so the report has no notes.", warning=True))
    return text.expandtabs(4).splitlines()
