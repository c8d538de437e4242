"""What a scoring run writes for each row."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from peoplecli.choices import OnError, check_choice
from peoplecli.errors import UsageError
from peoplecli.messages import listed, quoted
from peoplecli.model.card import Card
from peoplecli.tables.names import normalize
from peoplecli.tables.options import ReadOptions


@dataclass(frozen=True, kw_only=True)
class Settings:
    keep: Sequence[str] = ()
    threshold: float | None = None
    coverage: float | None = None
    on_error: OnError = "stop"
    escape: bool = True
    options: ReadOptions = field(default_factory=ReadOptions)

    def result_columns(self, card: Card) -> list[str]:
        probabilities = [f"p_{label}" for label in card.schema.target.classes]
        return [
            "prediction",
            *probabilities,
            *([] if self.coverage is None else ["prediction_set"]),
        ]

    def check(self, card: Card) -> None:
        check_choice("--on-error", self.on_error, OnError)
        card.check_threshold(self.threshold)
        if self.coverage is not None:
            card.set_floor(self.coverage)
            if piped := [label for label in card.schema.target.classes if "|" in label]:
                raise UsageError(
                    f'--coverage joins classes with "|", which the class {listed(piped)} holds. '
                    "Rename the class and retrain."
                )
        taken = {normalize(name) for name in self.result_columns(card)}
        for name in self.keep:
            if normalize(name) in taken:
                raise UsageError(
                    f"--keep {quoted(name)} would give the output two columns of that name. "
                    "Rename the input column, or keep it once."
                )
            taken.add(normalize(name))
