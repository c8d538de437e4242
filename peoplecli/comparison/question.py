"""Works out what `compare` was asked: which rows, and which candidates."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from peoplecli.choices import LossName, NetworkName
from peoplecli.comparison.cross_validation import Comparison, cross_validate
from peoplecli.errors import UsageError
from peoplecli.events import Note, Progress
from peoplecli.home import Home
from peoplecli.messages import counted
from peoplecli.model.file import load_named
from peoplecli.model.origin import DataFile
from peoplecli.model.splits import held_out
from peoplecli.model.trained import Model
from peoplecli.presets import Preset
from peoplecli.tables.names import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.training.request import Method, make_request

_USUAL_NETWORKS: tuple[NetworkName, ...] = ("ensemble", "mlp", "linear")


def compare(
    name: str,
    data: Source | None,
    target: str | None,
    *,
    networks: Sequence[NetworkName],
    losses: Sequence[LossName],
    n_folds: int,
    n_repeats: int | None,
    seed: int,
    ignore: list[str],
    categorical: list[str],
    options: ReadOptions,
    home: Home,
    progress: Progress,
) -> Comparison:
    """Without `data`, a saved model's training rows are used; its test rows steer no choice."""
    model = load_named(name, home) if home.model_path(name).exists() else None
    if model and target is not None and normalize(target) != normalize(model.target):
        model = None
    own_rows, numeric = model is not None and data is None, []
    if model:
        origin, target = model.contents.origin, model.target
        if data is None:
            data, options = origin.data.find(model.path.parent), origin.options.overlaid(options)
            ignore, categorical = ignore + origin.ignore, categorical + origin.categorical
            numeric = origin.numeric
    request = make_request(
        name, data, target, options=options, ignore=ignore, categorical=categorical, numeric=numeric
    )
    methods = [
        Method.chosen(request.preset, network, loss, seed=seed)
        for network, loss in _candidates(networks, losses, request.preset, model)
    ]
    dataset = request.read(progress)
    if model and own_rows:
        dataset = dataset.take(np.flatnonzero(~held_out(model, len(dataset))))
    label = DataFile.of(request.data, home.folder).label
    progress(Note(f"Comparing on {counted(len(dataset), 'row')} of {label}."))
    return cross_validate(
        dataset,
        request.preset,
        methods,
        n_folds=n_folds,
        n_repeats=n_repeats,
        seed=seed,
        progress=progress,
    )


def _candidates(
    networks: Sequence[NetworkName],
    losses: Sequence[LossName],
    preset: Preset | None,
    model: Model | None,
) -> list[tuple[NetworkName, LossName]]:
    if preset and not networks and not losses:
        return [(preset.network, preset.loss), preset.rival]
    own = Method.chosen(preset, None, None)
    if model:
        own = replace(own, network=model.contents.card.network, loss=model.contents.run.loss)
    losses = list(dict.fromkeys(losses)) or [own.loss]
    if len(losses) > 1:
        networks = networks or [own.network]
    elif len(networks) < 2:
        networks = [own.network, *(networks or _USUAL_NETWORKS)]
    pairs = list(itertools.product(dict.fromkeys(networks), losses))
    if len(pairs) < 2:
        raise UsageError("compare needs two candidates or more. Add another --network or --loss.")
    return pairs
