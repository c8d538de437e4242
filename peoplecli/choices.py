"""The named choices of the interface. `--help` reads them, so this imports nothing heavy."""

from typing import Literal, get_args

from peoplecli.errors import UsageError
from peoplecli.messages import quoted, suggestion

NetworkName = Literal["transformer", "mlp", "linear", "ensemble"]
LossName = Literal["cross-entropy", "mse"]
RecipeName = Literal["fast", "classic"]
Split = Literal["train", "test"]
EngineName = Literal["onnx", "torch"]
OnError = Literal["stop", "skip"]
DateOrder = Literal["dmy", "mdy"]
SampleLayout = Literal["encoded", "table"]


def check_choice(option: str, value: str | None, choices: object) -> None:
    if value is not None and value not in get_args(choices):
        raise UsageError(
            f"{option} cannot be {quoted(str(value))}. {suggestion(str(value), get_args(choices))}"
        )
