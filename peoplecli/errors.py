"""The mistakes a user can make. Any other exception is a bug and is left to look like one."""

from collections.abc import Iterator
from contextlib import contextmanager

from peoplecli.messages import split_hint, with_hint, worded


class PeopleError(Exception):
    """Something the user can put right. As text, it is its `cause` followed by its `hint`."""

    def __init__(self, cause: object = "", *details: object, hint: str = "") -> None:
        # Holds the marks of `messages` unexpanded, so build any other message from this form.
        self.message = with_hint(str(cause), hint)
        super().__init__(worded(self.message, "command line"), *details)

    @property
    def cause(self) -> str:
        """What is wrong, and where."""
        return worded(split_hint(self.message)[0])

    @property
    def hint(self) -> str:
        """What to do about it. Empty where the cause says all."""
        return worded(split_hint(self.message)[1])

    def __str__(self) -> str:
        return worded(self.message)


class DataError(PeopleError):
    """A table or value that cannot be read, or cannot be learnt from."""


class RecordError(DataError):
    """A record that cannot be read. `position` counts from 0, and `column` may be None."""

    def __init__(self, message: str, position: int, column: str | None, cause: str) -> None:
        super().__init__(message)
        self.position = position
        self.column = column
        self._cause = cause

    @property
    def cause(self) -> str:
        """The message without the record's position."""
        return worded(self._cause)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.message, self.position, self.column, self._cause)


class ModelError(PeopleError):
    """A model or export that is absent, damaged, or fails a check."""


class UsageError(PeopleError):
    """Options that are out of range or contradict each other."""


class PeopleWarning(UserWarning):
    """Something that may make a result misleading, such as a leak or an unseen category."""


_EXTRA_BY_PACKAGE = {
    "openpyxl": "excel",
    "xlsxwriter": "excel",
    "distributed": "cluster",
    "dask": "cluster",
    "starlette": "serve",
    "uvicorn": "serve",
    "sklearn": "sklearn",
}
_TRAINING_PACKAGES = {"torch", "onnx", "scipy", "matplotlib", "jinja2", "lightgbm", "holidays"}


@contextmanager
def installed_packages() -> Iterator[None]:
    """Explain the absence of an extra, or of a package that the light install leaves out."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package in _EXTRA_BY_PACKAGE:
            extra = _EXTRA_BY_PACKAGE[package]
            raise PeopleError(
                f"This needs the {extra} extra, peoplecli[{extra}].",
                hint=f'Install it with: pip install ".[{extra}]" in a clone, or add [{extra}] to '
                "what you gave pip.",
            ) from error
        if package in _TRAINING_PACKAGES:
            raise PeopleError(
                f"This needs {package}, which comes with the full peoplecli package.",
                hint=f'Install that with "pip install ." in a clone, or run: '
                f"pip install {package}. Without it, score, predict, info and serve still work "
                "on an .onnx file.",
            ) from error
        raise
