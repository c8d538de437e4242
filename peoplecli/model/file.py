"""The model file: safetensors arrays, and one JSON document in the metadata. No pickle."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from peoplecli.config import Config
from peoplecli.errors import ModelError, UsageError
from peoplecli.files import write_bytes
from peoplecli.home import Home, StrPath
from peoplecli.messages import listed, quoted, worded
from peoplecli.model import stored
from peoplecli.model.card import Card
from peoplecli.model.model import Arrays, Model, Rule, Run
from peoplecli.model.origin import Origin

# One key, because safetensors writes several in no fixed order, and one seed should give one file.
_KEY = "people"
_EXTRA = "extra."


@dataclass(frozen=True)
class _Document:
    card: Card
    architecture: dict[str, Any]
    config: Config
    run: Run
    origin: Origin | None
    rule: Rule | None = None


def with_fingerprint(model: Model) -> Model:
    """Whatever changes a model's answers changes its fingerprint, and so makes exports stale."""
    card = msgspec.structs.replace(model.card, fingerprint="")
    mark = stored.checksum([stored.to_json(card), model.architecture], _blobs(model.weights))
    return replace(model, card=msgspec.structs.replace(card, fingerprint=mark))


def save_model(model: Model, path: Path) -> Model:
    model = with_fingerprint(replace(model, card=model.card.without_pooled_names()))
    arrays = model.weights | {_EXTRA + name: array for name, array in model.extras.items()}
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    document = stored.to_json({name: getattr(model, name) for name in _Document.__annotations__})
    document["checksum"] = stored.checksum(document, _blobs(arrays))
    metadata = {_KEY: json.dumps({"format_version": stored.FORMAT_VERSION, **document})}
    write_bytes(path, safetensors.numpy.save(arrays, metadata=metadata))
    return replace(model, name=path.stem, path=path)


def open_model(model: Model | StrPath, home: StrPath | None) -> Model:
    """A model itself, the path of its .safetensors file, or its name under `home`."""
    if isinstance(model, Model):
        return _with_stored_rule(model)
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"Give a Model, a name or a path, not a {type(model).__name__}.")
    name, folder = os.fspath(model), Home.at(home)
    if name.lower().endswith(".onnx"):
        raise UsageError(f"This needs the model itself, and {name} is an export. Give its name.")
    if name.endswith(".safetensors"):
        return load_model(Path(name))
    if not (path := folder.model_path(name)).exists():
        others = f" Trained so far: {listed(names)}." if (names := folder.model_names()) else ""
        raise ModelError(
            f"{quoted(name)} is not trained yet: no {path}. Run: people train {name}.{others}"
        )
    return load_model(path)


def _with_stored_rule(model: Model) -> Model:
    """`decide` changes a model's file, and an object that was loaded earlier must follow it."""
    if model.path is None:
        return model
    try:
        saved = load_model(model.path)
    except ModelError:
        return model
    if saved.rule == model.rule and saved.card.fingerprint == model.card.fingerprint:
        return model
    same_training = _blobs(saved.weights) == _blobs(model.weights) and saved.run == model.run
    return replace(model, card=saved.card, rule=saved.rule) if same_training else model


def load_model(path: Path) -> Model:
    if not path.is_file():
        raise ModelError(f"{path} does not exist: no such model file. Check the path.")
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
        parts = stored.from_json(document, _Document)
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(
            f"{path} is damaged, or is not a people model. Restore it, or train it again."
        ) from error
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error}.") from error
    warnings = [worded(text) for text in parts.run.warnings]
    return Model(
        name=path.stem, path=path, warnings=warnings, weights=arrays, extras=extras, **vars(parts)
    )


def _blobs(arrays: Arrays) -> list[bytes]:
    return [name.encode() + arrays[name].tobytes() for name in sorted(arrays)]
