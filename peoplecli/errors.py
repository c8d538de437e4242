"""The mistakes a user can make. Any other exception is a bug and is left to look like one."""

from collections.abc import Iterator
from contextlib import contextmanager


class PeopleError(Exception):
    """Something the user can put right. The message gives the place and the next step."""


class DataError(PeopleError):
    """A table or value that cannot be read, or cannot be learnt from."""


class ModelError(PeopleError):
    """A model or export that is absent, damaged, or fails a check."""


class UsageError(PeopleError):
    """Options that are out of range or contradict each other."""


_EXTRAS = {"openpyxl": "excel", "distributed": "cluster", "dask": "cluster"}
_FULL_INSTALL = {"torch", "onnx", "onnxscript", "safetensors", "scipy", "matplotlib", "jinja2"}


@contextmanager
def installed_packages() -> Iterator[None]:
    """Explain the absence of an extra, or of a package that scoring-only installs leave out."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package in _EXTRAS:
            extra = _EXTRAS[package]
            raise PeopleError(
                f"This needs the {extra} extra, peoplecli[{extra}]. Install it with: "
                f'pip install ".[{extra}]" in a clone, or pip install {package}'
            ) from error
        if package in _FULL_INSTALL:
            raise PeopleError(
                f"This needs {package}, which is not installed. Install it with: pip install "
                f"{package}. Without it, `people score FILE.onnx` still works."
            ) from error
        raise
