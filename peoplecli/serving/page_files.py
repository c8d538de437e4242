"""The files that the page sends and gets, and the messages about them in its own words."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath
from typing import Any

from peoplecli.errors import DataError, PeopleError
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import options_named, printable, quoted, split_hint, worded
from peoplecli.model.card import Card
from peoplecli.scoring.stream import ScoreSettings
from peoplecli.serving.page import range_coverage
from peoplecli.serving.uploads import score_upload, scored_name, uploaded
from peoplecli.tables.options import ReadOptions

_REASONS_PER_ROW = 3
# A hint that names an option is no use on the page. It gets buttons for these options instead,
_BUTTONS = {
    "decimal": {",": "Read 1,5 as one and a half", ".": "Read 1.5 as one and a half"},
    "date_order": {"dmy": "Read the day first", "mdy": "Read the month first"},
}
# and for these, a sentence.
_SAVE_AS_WORKBOOK = "If it is misread, save the file as an Excel workbook or as CSV UTF-8."
_REMEDIES = {
    "encoding": _SAVE_AS_WORKBOOK,
    "separator": _SAVE_AS_WORKBOOK,
    "columns": "Its first row must name every column. One that is not known may be empty.",
    "missing": "Correct it, or leave it empty if it is not known.",
    "ignore": "Correct that column, and choose the file again.",
    "ahead": "Check the plan's series and dates, and the number of periods.",
    "data": "Choose a plan.",
}
_HINT_TO_TRAIN = re.compile(r"Train |To [^.]*, train ")


def in_page_words(message: str) -> str:
    _, hint = split_hint(message)
    remedies = [_REMEDIES[name] for name in options_named(hint) if name in _REMEDIES]
    if options_named(hint) and _HINT_TO_TRAIN.match(hint):
        remedies = ["The model's owner can mend that by training it again."]
    return " ".join([worded(message, "http"), *remedies[:1]])


@dataclass(frozen=True)
class PageUpload:
    """A table's bytes, and the parameters that the page sent with them."""

    card: Card
    body: bytes
    query: Mapping[str, str]

    @property
    def name(self) -> str:
        return self.query.get("name") or "table"

    @property
    def options(self) -> ReadOptions:
        chosen: dict[str, Any] = {name: self.query.get(name) for name in ("sheet", *_BUTTONS)}
        return ReadOptions(**chosen)

    def note(self, message: str) -> dict[str, Any]:
        """A message's `text`, and its `choices`: each a label, a parameter and its value."""
        choices = []
        for name in dict.fromkeys(options_named(message)):
            labels = self._sheet_labels() if name == "sheet" else _BUTTONS.get(name, {})
            choices += [(label, name, value) for value, label in labels.items()]
        return {"text": in_page_words(message), "choices": choices}

    def _sheet_labels(self) -> dict[str, str]:
        with (
            suppress(PeopleError),
            uploaded(self.body, self.name) as path,
            self.card.open(path, self.options) as table,
        ):
            titles = getattr(table, "other_sheets", [])
            return {title: f"Read sheet {quoted(title)}" for title in titles}
        return {}


def answer_file(
    predictor: Predictor,
    upload: PageUpload,
    threshold: float | None,
    max_records: Callable[[int], int],
    check_client: Callable[[], None],
) -> dict[str, Any]:
    """An upload's good rows as a scored file, with what the page says of it and its bad rows."""
    settings = ScoreSettings(
        keep_all=True,
        on_error="skip",
        threshold=threshold,
        reasons=_REASONS_PER_ROW if "reasons" in upload.query else 0,
        options=upload.options,
    )
    if not {"low", "high"} & {name.casefold() for name in predictor.features}:
        settings = replace(settings, coverage=range_coverage(predictor.card))
    max_rows = max_records(settings.reasons)

    def check_rows_read(n_rows: int) -> None:
        check_client()
        if n_rows > max_rows:
            raise DataError(
                f"This page scores at most {max_rows:,} rows at once.",
                hint="Do without reasons, or split the file." if settings.reasons else "Split it.",
            )

    table = score_upload(
        predictor, settings, upload.body, upload.name, check_rows_read, either_way=True
    )
    name = upload.name
    if settings.options.sheet:
        path = PureWindowsPath(name)
        name = f"{path.stem}.{printable(settings.options.sheet)}{path.suffix}"
    return {
        "file": {"name": scored_name(name, table.suffix), "content": table.content},
        "rows": table.rows,
        "n_bad": table.n_bad,
        "bad_rows": table.bad_rows,
        "bad_row_choices": upload.note(table.first_rejection)["choices"],
        "warnings": [upload.note(text) for text in table.warnings],
    }
