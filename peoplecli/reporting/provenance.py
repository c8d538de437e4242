"""Where a model came from: the facts of its training, its promises, and its owner's notes."""

from datetime import datetime

from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.messages import counted, listed, quoted
from peoplecli.model.command import shell_command, train_command
from peoplecli.model.model import Model
from peoplecli.model.origin import DataFile, label_of
from peoplecli.tables.text import TextReader, open_stream

MAX_NOTES_BYTES = 1 << 20
# The first bytes of .docx, .pdf, .rtf and .doc files.
_DOCUMENT_SIGNATURES = (b"PK\x03\x04", b"%PDF", b"{\\rtf", b"\xd0\xcf\x11\xe0")
_SAVE_AS_TEXT = "Save the notes as plain text in UTF-8."
_MIN_MEMBER_SHARE = 0.005  # A smaller one would print as 0%.


def purpose(model: Model) -> str:
    target = model.card.schema.target
    outcome = quoted(model.target)
    if model.classes:
        outcome += f" ({listed(model.classes)})"
    elif target.quantile is not None:
        outcome = f"the {target.quantile:g} quantile of {outcome}"
    frequency = model.card.schema.frequency
    if frequency:
        return f"This model forecasts {outcome} for each {frequency.name}."
    return f"This model predicts {outcome} from {counted(len(model.features), 'column')}."


def facts(model: Model) -> dict[str, str]:
    """The entries of "About this model" that apply to it, by heading."""
    schema = model.card.schema
    trained = "Unknown: the model's file is too old to say."
    if model.trained:
        trained = f"{datetime.fromisoformat(model.trained):%Y-%m-%d %H:%M} UTC"
    members = [
        f"{name} {share:.0%}"
        for name, share in model.run.members.items()
        if share >= _MIN_MEMBER_SHARE
    ]
    entries = {
        "Trained": trained,
        "Trained on": _trained_on(model),
        "Tested on": _tested_on(model),
        "Network and loss": f"{model.network}, {model.run.loss}",
        "Blend learnt from": ", ".join(members) if len(members) > 1 else None,
        "Series": listed(schema.series),
        "Promises": " ".join(promises(model).values()),
        "Fingerprint": model.card.fingerprint,
    }
    return {heading: text for heading, text in entries.items() if text}


def _trained_on(model: Model) -> str:
    schema = model.card.schema
    source = label_of(model.origin.data) if model.origin else "a table"
    text = f"{model.card.training_rows:,} rows of {source}"
    if model.origin and model.origin.sampled_from:
        text += f", sampled from its {model.origin.sampled_from:,}"
    for column in schema.numbers:
        if column.name == schema.time:
            text += f", with {quoted(column.name)} from {column.describe()}"
    return text


def _tested_on(model: Model) -> str:
    config = model.config
    rows = counted(model.run.test_rows, "row")
    if not model.run.test_rows:
        return "No held-out rows"
    if model.origin and model.origin.test:
        return f"{rows} of {label_of(model.origin.test)}"
    how = "at random"
    if config.split_time is not None:
        order = "in order of time," if config.folds else "as the latest"
        how = f"{order} by {quoted(config.split_time)}"
    elif config.split_group is not None:
        how = f"in whole groups of {quoted(config.split_group)}"
    if config.folds:
        return f"{rows}, in {config.folds} folds that were cut {how}"
    return f"{rows}, held out {how}"


def promises(model: Model) -> dict[str, str]:
    """A sentence for each column that has a monotone constraint or is the exposure."""
    schema = model.card.schema
    target = schema.target
    outcome = "the prediction"
    if target.positive is not None:
        # The constraints are on training's positive class, which a later rule may have changed.
        positive = target.with_positive(model.config.positive or target.classes[-1]).positive
        outcome = f"the probability of {quoted(positive or '')}"
    sentences = {}
    for verb, names in [("lowers", schema.increasing), ("raises", schema.decreasing)]:
        for name in names:
            sentences[name] = f"All else equal, a larger {quoted(name)} never {verb} {outcome}."
    if schema.exposure is not None:
        sentences[schema.exposure] = f"The prediction is proportional to {quoted(schema.exposure)}."
    return sentences


def commands(model: Model) -> list[str]:
    """The commands that reproduce the model: `train`, and `decide` if a rule is stored."""
    data = _file_arguments(model.origin.data) if model.origin else ["FILE"]
    test = _file_arguments(model.origin.test) if model.origin else []
    lines = [train_command(model, data, test)]
    rule = model.rule
    if rule:
        costs = [f"{label}={cost:g}" for label, cost in (rule.costs or {}).items()]
        flags = vars(rule) | {"costs": None, "cost": costs}
        lines.append(shell_command("decide", model.card.preset or model.name, flags))
    return lines


def _file_arguments(files: list[DataFile]) -> list[str]:
    return [file.label if file.digest else "FILE" for file in files if not file.bundled]


def read_notes(path: str, progress: Progress) -> list[str]:
    """The lines of the owner's notes, without the blank ones at either end."""
    content = b""
    with open_stream(path) as stream:
        if stream.first_bytes.startswith(_DOCUMENT_SIGNATURES):
            raise DataError(f"{stream.name} is a formatted document, not text.", hint=_SAVE_AS_TEXT)
        try:
            reader = TextReader(stream, None, MAX_NOTES_BYTES)
            for lines in reader:
                content += lines.data
                if len(content) > MAX_NOTES_BYTES:
                    break
        except DataError as error:
            raise DataError(f"{stream.name} cannot be read as text.", hint=_SAVE_AS_TEXT) from error
    if len(content) > MAX_NOTES_BYTES:
        cause = f"{stream.name} is past the limit of {MAX_NOTES_BYTES >> 20} MB for notes."
        raise DataError(cause, hint="Check that it is the right file.")
    if reader.notes():
        hint = "If its letters look wrong, save it as UTF-8."
        progress(Note(f"{stream.name} was read as Windows-1252.", hint=hint))
    text = content.decode().rstrip().lstrip("\n")
    if not text:
        progress(Note(f"{stream.name} is empty, so the report has no notes.", warning=True))
    return text.expandtabs(4).splitlines()
