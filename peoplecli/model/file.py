"""The model file: safetensors arrays, and one JSON document in the metadata. No pickle.

The first part converts between a `Model` and the file's bytes, the second opens saved models, and
the third saves them without losing the model that was there.
"""

import json
import os
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from peoplecli.config import Config
from peoplecli.errors import ModelError, UsageError
from peoplecli.files.check import check_destination, is_writable
from peoplecli.files.replace import write_bytes
from peoplecli.home import PREVIOUS, Home, StrPath
from peoplecli.messages import listed, quoted, worded
from peoplecli.model import stored
from peoplecli.model.card import Card
from peoplecli.model.export_file import ExportFile
from peoplecli.model.model import Arrays, CoreGraph, Model, Rule, Run
from peoplecli.model.origin import Origin
from peoplecli.model.previous import ModelFiles, locked, recover, replace_together

# One key, because safetensors writes several in no fixed order, and one seed should give one file.
_METADATA_KEY = "people"
# Tells the arrays of `Model.extras` from the weights.
_EXTRA_PREFIX = "extra."
# A safetensors file starts with the size of its JSON header, as a little-endian uint64.
_HEADER_START = 8


class _DamagedError(ModelError):
    """A file that holds no model, and so may be replaced."""


@dataclass(frozen=True)
class _JsonFields:
    """The fields of a `Model` that are stored as JSON."""

    card: Card
    architecture: dict[str, Any]
    config: Config
    run: Run
    origin: Origin | None
    rule: Rule | None = None
    trained: str | None = None


def model_bytes(model: Model) -> bytes:
    """The content of the model's file, in the current format."""
    return _encode(_as_stored(model))


def model_from_bytes(content: bytes, source: str = "The stored model") -> Model:
    """The model in a file's content, of any format. It has the default name, and no path."""
    try:
        header_size = int.from_bytes(content[:_HEADER_START], "little")
        header = json.loads(content[_HEADER_START : _HEADER_START + header_size])
        document = json.loads(header["__metadata__"][_METADATA_KEY])
        version = stored.check_version(source, document.pop("format_version"))
        return _decode(version, document, safetensors.numpy.load(content))
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _DamagedError(
            f"{source} is damaged, or is not a people model.", hint="Restore it, or train it again."
        ) from error


def with_tested_fit(model: Model, tested: Model) -> Model:
    """A refitted model that keeps the fit which was tested in its place."""
    content = np.frombuffer(model_bytes(tested), np.uint8)
    return replace(model, extras=model.extras | {"tested": content})


def tested_fit(model: Model) -> Model | None:
    """The fit that a refitted model keeps. Its test rows are those that it has not learnt."""
    if "tested" not in model.extras:
        return None
    tested = model_from_bytes(model.extras["tested"].tobytes())
    return replace(
        tested, name=model.name, path=model.path, origin=model.origin, config=model.config
    )


def load_model(path: Path) -> Model:
    """The model in a file, of any format."""
    if not path.is_file():
        raise ModelError(f"{path} does not exist: no such model file.", hint="Check the path.")
    try:
        model = model_from_bytes(path.read_bytes(), str(path))
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    return replace(model, name=path.stem, path=path)


def with_fingerprint(model: Model) -> Model:
    """The model with a new hash of all that decides its answers. A change makes exports stale."""
    card = msgspec.structs.replace(model.card, fingerprint="")
    # Hash the card as it will be after loading, which turns a float field's 0 into 0.0.
    loaded_card = stored.from_json(stored.to_json(card), Card)
    description = [stored.to_json(loaded_card), model.architecture]
    fingerprint = stored.checksum(description, _array_bytes(model.weights))
    return replace(model, card=msgspec.structs.replace(card, fingerprint=fingerprint))


def _as_stored(model: Model) -> Model:
    """The model as its file will hold it."""
    return with_fingerprint(replace(model, card=model.card.without_pooled_names()))


def _encode(model: Model) -> bytes:
    extras = {_EXTRA_PREFIX + name: array for name, array in model.extras.items()}
    if model.graph:
        extras[_EXTRA_PREFIX + "graph"] = np.frombuffer(model.graph.content, np.uint8)
        extras[_EXTRA_PREFIX + "rows_per_run"] = np.array(model.graph.rows_per_run)
    arrays = {
        name: np.asarray(array, order="C") for name, array in (model.weights | extras).items()
    }
    document = stored.to_json(
        {field.name: getattr(model, field.name) for field in fields(_JsonFields)}
    )
    document["checksum"] = stored.checksum(document, _array_bytes(arrays))
    metadata = {_METADATA_KEY: json.dumps({"format_version": stored.FORMAT_VERSION, **document})}
    return safetensors.numpy.save(arrays, metadata=metadata)


def _decode(version: int, document: stored.Document, arrays: Arrays) -> Model:
    checksum = document.pop("checksum")
    if checksum != stored.checksum(document, _array_bytes(arrays)):
        raise ValueError("checksum")

    weights = {}
    extras = {}
    for name in sorted(arrays):
        if name.startswith(_EXTRA_PREFIX):
            extras[name.removeprefix(_EXTRA_PREFIX)] = arrays[name]
        else:
            weights[name] = arrays[name]

    graph = None
    if "graph" in extras:
        graph = CoreGraph(extras.pop("graph").tobytes(), int(extras.pop("rows_per_run")))

    if version == 1:
        document = stored.migrate_model(document, extras)
    if version < 4:
        stored.migrate_refit(document)
    if version < 5:  # False was the default then, and not a choice.
        document["config"]["refit"] = document["config"].get("refit") or None
    json_fields = stored.from_json(document, _JsonFields)
    warnings = [worded(text) for text in json_fields.run.warnings]
    return Model(
        warnings=warnings, weights=weights, extras=extras, graph=graph, **vars(json_fields)
    )


def _array_bytes(arrays: Arrays) -> list[bytes]:
    return [name.encode() + arrays[name].tobytes() for name in sorted(arrays)]


def open_model(model: Model | StrPath, home: StrPath | None) -> Model:
    """Open a `Model`, the path of a .safetensors file, or a model's name under `home`."""
    if isinstance(model, Model):
        return _with_stored_rule(model)
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"Give a Model, a name or a path, not a {type(model).__name__}.")
    name = os.fspath(model)
    if name.lower().endswith(".onnx"):
        raise UsageError(
            f"This needs the model itself, and {name} is an export.", hint="Give its name."
        )
    is_path = name.endswith(".safetensors")
    path = Path(name) if is_path else Home.at(home).model_path(name)
    recover(path)
    if not is_path and not path.exists():
        raise _not_trained_error(name, Home.at(home))
    return load_model(path)


def readable_model(path: Path) -> Model | None:
    try:
        return load_model(path)
    except ModelError:
        return None


def is_superseded(model: Model) -> bool:
    """Whether a saved model's file no longer holds this training."""
    if model.path is None:
        return False
    saved = readable_model(model.path)
    return saved is None or saved.trained != model.trained or not _same_fit(saved, model)


def _not_trained_error(name: str, home: Home) -> ModelError:
    base_name = name.removesuffix(PREVIOUS)
    trained_names = home.model_names()
    if base_name in trained_names:
        return ModelError(
            f"{quoted(base_name)} has not replaced a model yet, so it has no previous one."
        )
    hint = f"Run: people train {base_name}."
    if trained_names:
        hint += f" Trained so far: {listed(trained_names)}."
    return ModelError(
        f"{quoted(base_name)} is not trained yet: no {home.model_path(base_name)}.", hint=hint
    )


def _with_stored_rule(model: Model) -> Model:
    """The model with any rule that `decide` has written to its file since it was loaded."""
    saved = readable_model(model.path) if model.path else None
    if saved is None:
        return model
    is_unchanged = saved.rule == model.rule and _same_fingerprint(saved, model)
    if is_unchanged or not _same_fit(saved, model):
        return model
    return replace(model, card=saved.card, rule=saved.rule)


def _same_fingerprint(first: Model, second: Model) -> bool:
    return first.card.fingerprint == second.card.fingerprint


def _same_fit(first: Model, second: Model) -> bool:
    # Runs are compared as JSON text, in which a NaN equals a NaN.
    same_run = json.dumps(stored.to_json(first.run)) == json.dumps(stored.to_json(second.run))
    return same_run and _array_bytes(first.weights) == _array_bytes(second.weights)


def check_replaceable(path: Path) -> None:
    """Refuse, before any work, to save a model where that would fail or would lose one."""
    check_destination(path)
    if path.parent.exists():
        with locked(path):
            _model_to_replace(path)


def save_training(model: Model, path: Path) -> Model:
    """Save a new training with its time, and keep any model that it replaces as NAME@previous."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    model = _as_stored(replace(model, trained=now, name=path.stem, path=path))
    content = _encode(model)
    with locked(path):
        _replace_model(path, model, content, export=None)
    return model


def save_decision(model: Model) -> Model:
    """Rewrite a model's own file, unless another training has replaced it since it was read."""
    if model.path is None:
        raise UsageError("Only a saved model can store a rule.")
    decided = _as_stored(model)
    content = _encode(decided)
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
            model = _as_stored(model)
            content = _encode(model)
        else:
            content = model.path.read_bytes()
        _replace_model(path, model, content, _current_export_bytes(model))
        return load_model(path)


def save_export(model: Model, path: Path, content: bytes) -> None:
    """Write an export. At the model's own export path, the model must still be the saved one."""
    if model.path is None or path.resolve() != Path(model.export_path or "").resolve():
        write_bytes(path, content)
        return
    lock = locked(model.path) if is_writable(model.path.parent) else nullcontext()
    with lock:
        saved = readable_model(model.path)
        is_unchanged = saved is not None and _same_fingerprint(saved, model)
        if model.path.exists() and not is_unchanged:
            raise ModelError(
                f"{model.path} changed while it was exported, so {path} was left as it is.",
                hint="Export it again.",
            )
        write_bytes(path, content)


def _replace_model(path: Path, model: Model, content: bytes, export: bytes | None) -> None:
    """Put a model at `path`, with its export if it has one. The caller holds the lock."""
    paths = ModelFiles.of(path)
    contents: dict[Path, bytes | None] = {path: content}
    if export:
        contents[paths.export] = export
    replaced = _model_to_replace(path)
    # Neither a damaged model nor a repeat of the new one may overwrite a sound previous one.
    if replaced is None:
        if path.is_file() and not paths.previous_model.exists():
            contents[paths.previous_model] = path.read_bytes()
    elif not _same_fingerprint(replaced, model):
        contents[paths.previous_model] = path.read_bytes()
        if is_writable(paths.previous_export.parent):  # Otherwise, a rollback exports again.
            contents[paths.previous_export] = _current_export_bytes(replaced)
    replace_together(path, contents)


def _model_to_replace(path: Path) -> Model | None:
    """The model now at `path`, or None if there is none or it is damaged.

    A file that may be sound but cannot be read, such as one of a newer format, is an error.
    """
    if not path.is_file():
        return None
    try:
        return load_model(path)
    except _DamagedError:
        return None
    except ModelError as error:
        raise ModelError(
            f"{error.message} It was not replaced.", hint="Choose another name, or move it away."
        ) from error


def _current_export_bytes(model: Model) -> bytes | None:
    """The content of the model's export, unless that is missing, stale or damaged."""
    if model.export_path is None:
        return None
    try:
        export = ExportFile.read(model.export_path)
    except ModelError:
        return None
    return export.content if export.card.fingerprint == model.card.fingerprint else None
