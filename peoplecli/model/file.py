"""The model file: safetensors arrays, and one JSON document in the metadata. No pickle."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from peoplecli.errors import ModelError
from peoplecli.events import Epoch
from peoplecli.files import write_bytes
from peoplecli.home import Home
from peoplecli.messages import listed, quoted
from peoplecli.model.card import FORMAT_VERSION, Card, check_version, checksum
from peoplecli.model.origin import Origin
from peoplecli.model.trained import Arrays, Contents, Model, Run
from peoplecli.presets import PRESETS

# One key, because safetensors writes several in no fixed order, and one seed should give one file.
_KEY = "people"
_EXTRA = "extra."


def save_model(path: Path, contents: Contents) -> Model:
    card = contents.card
    fingerprint = checksum([card.to_json(), contents.architecture], _blobs(contents.weights))
    contents = replace(contents, card=replace(card, fingerprint=fingerprint))
    arrays = contents.weights | {_EXTRA + name: array for name, array in contents.extras.items()}
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    document: dict[str, Any] = {
        "card": contents.card.to_json(),
        "architecture": contents.architecture,
        "run": asdict(contents.run),
        "origin": asdict(contents.origin),
    }
    document |= {"checksum": checksum(document, _blobs(arrays))}
    metadata = {_KEY: json.dumps({"format_version": FORMAT_VERSION, **document})}
    write_bytes(path, safetensors.numpy.save(arrays, metadata=metadata))
    return Model(path.stem, path, contents)


def load_named(name: str, home: Home) -> Model:
    path = home.model_path(name)
    if not path.exists():
        command = f"people train {name}" + (
            "" if name in PRESETS else " --data FILE --target COLUMN"
        )
        others = f" Trained so far: {listed(names)}." if (names := home.model_names()) else ""
        raise ModelError(f"{quoted(name)} is not trained yet: no {path}. Run: {command}.{others}")
    return load_model(path)


def load_model(path: Path) -> Model:
    if not path.is_file():
        raise ModelError(f"{path} does not exist: no such model file. Check the path.")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            document = json.loads((file.metadata() or {})[_KEY])
            check_version(str(path), document.pop("format_version"))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if document.pop("checksum") != checksum(document, _blobs(arrays)):
            raise ValueError("checksum")
        return Model(path.stem, path, _contents(document, arrays))
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(
            f"{path} is damaged, or is not a people model. Restore it, or train it again."
        ) from error
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error}.") from error


def _contents(document: dict[str, Any], arrays: Arrays) -> Contents:
    run = document["run"]
    return Contents(
        card=Card.from_json(document["card"]),
        architecture=document["architecture"],
        run=Run(**(run | {"history": [Epoch(**epoch) for epoch in run["history"]]})),
        origin=Origin.from_json(document["origin"]),
        weights={name: array for name, array in arrays.items() if not name.startswith(_EXTRA)},
        extras={
            name.removeprefix(_EXTRA): array
            for name, array in arrays.items()
            if name.startswith(_EXTRA)
        },
    )


def _blobs(arrays: Arrays) -> list[bytes]:
    return [name.encode() + arrays[name].tobytes() for name in sorted(arrays)]
