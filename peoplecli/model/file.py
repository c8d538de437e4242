"""The model file: safetensors arrays, and one JSON document in the metadata. No pickle."""

import json
import os
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from peoplecli.config import Config
from peoplecli.errors import ModelError, UsageError
from peoplecli.files import check_destination, is_writable, write_bytes
from peoplecli.home import PREVIOUS, Home, StrPath
from peoplecli.messages import listed, quoted, worded
from peoplecli.model import stored
from peoplecli.model.card import Card
from peoplecli.model.export_file import ExportFile
from peoplecli.model.model import Arrays, Model, Rule, Run
from peoplecli.model.origin import Origin
from peoplecli.model.previous import files_of_name, locked, recover, replace_together

# One key, because safetensors writes several in no fixed order, and one seed should give one file.
_KEY = "people"
_EXTRA = "extra."


class _DamagedError(ModelError):
    """A file that holds no model, and so may be replaced."""


@dataclass(frozen=True)
class _Document:
    """The fields of a `Model` that are stored as JSON."""

    card: Card
    architecture: dict[str, Any]
    config: Config
    run: Run
    origin: Origin | None
    rule: Rule | None = None
    trained: str | None = None


def with_fingerprint(model: Model) -> Model:
    """Whatever changes a model's answers changes its fingerprint, and so makes exports stale."""
    card = msgspec.structs.replace(model.card, fingerprint="")
    as_loaded = stored.from_json(stored.to_json(card), Card)  # In which 0 has become 0.0.
    mark = stored.checksum([stored.to_json(as_loaded), model.architecture], _blobs(model.weights))
    return replace(model, card=msgspec.structs.replace(card, fingerprint=mark))


def check_replaceable(path: Path) -> None:
    """Refuse, before any work, to save a model where that would fail or would lose one."""
    check_destination(path)
    if path.parent.exists():
        with locked(path):
            _outgoing(path)


def save_training(model: Model, path: Path) -> Model:
    """Save a new training with its time, and keep any model that it replaces as NAME@previous."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    model, content = _serialised(replace(model, trained=now, name=path.stem, path=path))
    with locked(path):
        _replace(path, model, content, export=None)
    return model


def save_decision(model: Model) -> Model:
    """Rewrite a model's own file, unless another training has replaced it since it was read."""
    if model.path is None:
        raise UsageError("Only a saved model can store a rule.")
    decided, content = _serialised(model)
    with locked(model.path):
        if is_superseded(model):
            raise ModelError(
                f"{model.path} was replaced or removed after it was read, so nothing was stored.",
                hint="Decide again, on the model that is there now.",
            )
        write_bytes(model.path, content)
    return decided


def copy_model(model: Model, path: Path) -> Model:
    """Make `path` a copy of a model and of its export, and keep any model that it replaces."""
    with locked(path):
        model = _with_stored_rule(model)
        if model.path is None or is_superseded(model):
            model, content = _serialised(model)
        else:
            content = model.path.read_bytes()
        _replace(path, model, content, _current_export(model))
        return load_model(path)


def save_export(model: Model, path: Path, content: bytes) -> None:
    """Write an export. The one in the model's own place must be of the model that is there now."""
    if model.path is None or path.resolve() != Path(model.export_path or "").resolve():
        write_bytes(path, content)
        return
    with locked(model.path) if is_writable(model.path.parent) else nullcontext():
        saved = readable_model(model.path)
        if model.path.exists() and not (saved and _same_answers(saved, model)):
            raise ModelError(
                f"{model.path} changed while it was exported, so {path} was left as it is.",
                hint="Export it again.",
            )
        write_bytes(path, content)


def _serialised(model: Model) -> tuple[Model, bytes]:
    model = with_fingerprint(replace(model, card=model.card.without_pooled_names()))
    arrays = model.weights | {_EXTRA + name: array for name, array in model.extras.items()}
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    document = stored.to_json({name: getattr(model, name) for name in _Document.__annotations__})
    document["checksum"] = stored.checksum(document, _blobs(arrays))
    metadata = {_KEY: json.dumps({"format_version": stored.FORMAT_VERSION, **document})}
    return model, safetensors.numpy.save(arrays, metadata=metadata)


def _replace(path: Path, model: Model, content: bytes, export: bytes | None) -> None:
    """Put a model at `path`, with its export if it has one. The caller holds the lock."""
    previous, previous_export, _, own_export = files_of_name(path)
    contents: dict[Path, bytes | None] = {path: content}
    if export:
        contents[own_export] = export
    earlier = _outgoing(path)
    # Neither a damaged model nor a repeat of the new one may displace a sound previous one.
    if earlier is None and path.is_file() and not previous.exists():
        contents[previous] = path.read_bytes()
    elif earlier and not _same_answers(earlier, model):
        contents[previous] = path.read_bytes()
        if is_writable(previous_export.parent):  # Otherwise, a rollback exports again.
            contents[previous_export] = _current_export(earlier)
    replace_together(path, contents)


def _outgoing(path: Path) -> Model | None:
    """The model that a replacement would displace. One that is sound but unreadable forbids it."""
    try:
        return load_model(path) if path.is_file() else None
    except _DamagedError:
        return None
    except ModelError as error:
        cause = f"{error.message} It was not replaced."
        raise ModelError(cause, hint="Choose another name, or move it away.") from error


def _current_export(model: Model) -> bytes | None:
    with suppress(ModelError):
        export = model.export_path and ExportFile.read(model.export_path)
        if export and export.card.fingerprint == model.card.fingerprint:
            return export.content
    return None


def open_model(model: Model | StrPath, home: StrPath | None) -> Model:
    """A model itself, the path of its .safetensors file, or its name under `home`."""
    if isinstance(model, Model):
        return _with_stored_rule(model)
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"Give a Model, a name or a path, not a {type(model).__name__}.")
    name, folder = os.fspath(model), Home.at(home)
    if name.lower().endswith(".onnx"):
        raise UsageError(
            f"This needs the model itself, and {name} is an export.", hint="Give its name."
        )
    is_path = name.endswith(".safetensors")
    path = Path(name) if is_path else folder.model_path(name)
    recover(path)
    if not is_path and not path.exists():
        raise _not_trained(name, folder)
    return load_model(path)


def _not_trained(name: str, folder: Home) -> ModelError:
    own, names = name.removesuffix(PREVIOUS), folder.model_names()
    if own in names:
        return ModelError(f"{quoted(own)} has not replaced a model yet, so it has no previous one.")
    others = f" Trained so far: {listed(names)}." if names else ""
    return ModelError(
        f"{quoted(own)} is not trained yet: no {folder.model_path(own)}.",
        hint=f"Run: people train {own}.{others}",
    )


def is_superseded(model: Model) -> bool:
    """Whether a saved model's file no longer holds this training."""
    if model.path is None:
        return False
    saved = readable_model(model.path)
    return saved is None or saved.trained != model.trained or not _same_fit(saved, model)


def _with_stored_rule(model: Model) -> Model:
    """`decide` changes a model's file, and an object that was loaded earlier must follow it."""
    if model.path is None or (saved := readable_model(model.path)) is None:
        return model
    if saved.rule == model.rule and saved.card.fingerprint == model.card.fingerprint:
        return model
    return replace(model, card=saved.card, rule=saved.rule) if _same_fit(saved, model) else model


def _same_answers(one: Model, other: Model) -> bool:
    return one.card.fingerprint == other.card.fingerprint


def _same_fit(one: Model, other: Model) -> bool:
    # As JSON, in which a NaN equals a NaN.
    runs = {json.dumps(stored.to_json(each.run)) for each in (one, other)}
    return len(runs) == 1 and _blobs(one.weights) == _blobs(other.weights)


def readable_model(path: Path) -> Model | None:
    try:
        return load_model(path)
    except ModelError:
        return None


def load_model(path: Path) -> Model:
    if not path.is_file():
        raise ModelError(f"{path} does not exist: no such model file.", hint="Check the path.")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            document = json.loads((file.metadata() or {})[_KEY])
            version = stored.check_version(str(path), document.pop("format_version"))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if document.pop("checksum") != stored.checksum(document, _blobs(arrays)):
            raise ValueError("checksum")
        extras = {k.removeprefix(_EXTRA): arrays.pop(k) for k in [*arrays] if k.startswith(_EXTRA)}
        if version == 1:
            document = stored.migrate_model(document, extras)
        if version < 4:
            stored.migrate_refit(document)
        parts = stored.from_json(document, _Document)
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _DamagedError(
            f"{path} is damaged, or is not a people model.", hint="Restore it, or train it again."
        ) from error
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error}.") from error
    warnings = [worded(text) for text in parts.run.warnings]
    return Model(
        name=path.stem, path=path, warnings=warnings, weights=arrays, extras=extras, **vars(parts)
    )


def _blobs(arrays: Arrays) -> list[bytes]:
    return [name.encode() + arrays[name].tobytes() for name in sorted(arrays)]
