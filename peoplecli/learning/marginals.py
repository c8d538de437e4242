"""Trains the marginal network, on training rows with some of their cells emptied at random.

A row's label is the finished model's answer for the whole row. The loss is least at the mean of
those answers, as probabilities or as numbers, over all rows that share the cells that are left.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.config import Config
from peoplecli.forecasting.layer import ForecastLayer
from peoplecli.learning.calibration import Calibrated
from peoplecli.learning.calibration.level import later_shifts
from peoplecli.learning.criteria import Criterion, MeanAndSpread, NumberCriterion
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.networks.marginal import MarginalNetwork, complete_columns
from peoplecli.learning.optimiser import Optimiser, Recipe, rate
from peoplecli.learning.pipeline import Pipeline, network_schema
from peoplecli.learning.problem import Deadline, TrainingSet
from peoplecli.learning.train import Trained
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import MISSING

# Chosen on parts of six training files. Dropout, a third layer and the student's synthetic rows
# gave no less loss.
_D_HIDDEN = 96
_LR = 0.04
_BATCH_SIZE = 256
_EPOCHS = 3
_SPARSITY = 0.7  # The penalty's strength, times the number of rows.
_PINBALL_LOSS_WEIGHT = 3.0
_UNKNOWN_LOSS_WEIGHT = 0.3
_NOISE_LOSS_WEIGHT = 0.1
# New rows err more than the n that it learns from, by about this over the root of n.
_OPTIMISM = 3.0

# How many emptied rows to make.
_COPIES_PER_ROW = 30
_USUAL_ROWS = (20_000, 45_000)
_MIN_ROWS = 4_000
_MAX_FLOATS = 11e6  # Rows times the network's widest layer.
_FLOATS_PER_CHARACTER = 5  # As much time as one character of text takes.
_FLOATS_PER_SECOND = 2e6
_FULL_EFFORT_EPOCHS = 40  # A lower `--epochs` asks for a quicker fit.
_MIN_STEPS = 30  # Taken even past a time limit.

_BLOCK_ROWS = 1_024


class _Examples(NamedTuple):
    """The arguments of `MarginalNetwork.forward`, and the labels. Rows run along the last axis."""

    inputs: Inputs
    empty_cells: Tensor
    main_outputs: Tensor
    labels: Tensor

    def block(self, start: int, n_rows: int) -> Self:
        inputs, *others = self
        rows = slice(start, start + n_rows)
        parts = (part[:, rows] for part in others)
        return type(self)(Inputs(*(part[:, rows] for part in inputs)), *parts)


def with_marginal(
    schema: Schema,
    rows: Rows,
    trained: Trained,
    calibrated: Calibrated,
    forecast: ForecastLayer | None,
    config: Config,
    deadline: Deadline,
) -> tuple[Calibrated, list[float]]:
    """The network of these training `rows` with a marginal one beside it, and `Card.reliance`."""
    inputs = network_schema(schema)
    is_complete = np.isin(_names(schema), np.extract(complete_columns(inputs), _names(inputs)))
    if calibrated.parts is None or not is_complete.any():
        return calibrated, []
    problem = trained.problem
    link = calibrated.parts.link
    criterion = replace(problem.criterion, link=link)  # type: ignore[type-var]
    architecture = replace(calibrated.architecture, d_marginal=_D_HIDDEN)
    generator = torch.Generator().manual_seed(config.seed)
    n_features = problem.data.features.shape[1]
    encoder = problem.data.encoder
    network = MarginalNetwork(inputs, encoder, n_features, link, architecture, generator)

    random = np.random.default_rng(config.seed)
    n_rows = _n_examples(rows, network.network.d_widest, config, deadline)
    is_emptied, chances = _draw_empty_cells(schema, is_complete, n_rows, random)
    pipeline = Pipeline(schema, calibrated.parts, forecast)
    examples, harms = _make_examples(schema, rows, is_emptied, trained, pipeline, criterion, random)
    first = examples.block(0, _MIN_ROWS)
    network.prepare(first.inputs, first.empty_cells, first.main_outputs, problem.prior)
    recipe = Recipe(
        architecture=architecture,
        epochs=_EPOCHS,
        batch_size=_BATCH_SIZE,
        lr=_LR,
        sparsity=_SPARSITY / len(rows),
    )
    loss = partial(_loss, criterion, 1 + _OPTIMISM / math.sqrt(len(rows)))
    problem.pool.submit(_train, network, examples, loss, recipe, deadline).result()

    parts = replace(calibrated.parts, marginal=network.eval().requires_grad_(False))
    reliance = _reliance(harms, is_emptied - chances, is_complete)
    return replace(calibrated, architecture=architecture, parts=parts), reliance


def _make_examples(
    schema: Schema,
    rows: Rows,
    is_emptied: Flags,
    trained: Trained,
    pipeline: Pipeline,
    criterion: Criterion,
    random: np.random.Generator,
) -> tuple[_Examples, Floats]:
    """A sample of the rows with these cells emptied, and how far that moves the main network."""
    data = trained.problem.data
    n_rows = is_emptied.shape[1]
    # A forecaster's weights grow with its forecasts, and so would favour some values of a cell.
    weights = data.weights.sign() if pipeline.forecast else data.weights
    sampled = _sample(weights.double().numpy(), n_rows, random)
    whole_rows = rows[sampled]
    level_shifts = torch.zeros(1, 1)
    if pipeline.level:  # Under a split in time, a row whose time is unknown is a later row.
        is_later = is_emptied[schema.place(str(schema.time))]
        date_shifts = later_shifts(schema, rows.numbers) * is_later
        whole_rows = replace(whole_rows, numbers=whole_rows.numbers + date_shifts)
        level_shifts = pipeline.level.after * torch.from_numpy(is_later)
    emptied_rows = whole_rows.emptied(is_emptied)
    whole = _with_cells_of(whole_rows, _with_masked_dates(data, sampled, random), pipeline)
    emptied, empty_cells = _as_training_set(emptied_rows, whole, sampled, rows, pipeline)

    whole_outputs = trained.predict(whole)
    main_outputs = trained.predict(emptied)
    labels = _labels(criterion, whole_outputs, level_shifts, whole.targets)
    link = criterion.link
    if pipeline.forecast and isinstance(link, MeanAndSpread):
        ratios = _equal_ratios(pipeline.forecast, link(whole_outputs), whole_rows, emptied_rows)
        labels[0] = link.standardise(ratios)
    examples = _Examples(emptied.inputs(torch.arange(n_rows)), empty_cells, main_outputs, labels)
    harms = criterion.divergences(main_outputs[None], whole_outputs[None])[0]
    return examples, harms.double().numpy()


# The rows.


def _names(schema: Schema) -> list[str]:
    return [column.name for column in schema.in_row_order]


def _n_examples(rows: Rows, d_widest: int, config: Config, deadline: Deadline) -> int:
    n_characters = sum(map(len, rows.texts.ravel().tolist())) / len(rows)
    row_floats = d_widest + _FLOATS_PER_CHARACTER * n_characters
    n_rows = min(np.clip(_COPIES_PER_ROW * len(rows), *_USUAL_ROWS), _MAX_FLOATS / row_floats)
    if config.epochs:
        n_rows *= min(config.epochs / _FULL_EFFORT_EPOCHS, 1)
    if deadline.seconds is not None:
        n_rows = min(n_rows, deadline.seconds * _FLOATS_PER_SECOND / row_floats)
    return max(int(n_rows), _MIN_ROWS)


def _sample(weights: Floats, n_rows: int, random: np.random.Generator) -> Integers:
    """Shuffled row numbers, in which each row appears in proportion to its weight."""
    quantiles = (random.permutation(n_rows) + 0.5) / n_rows
    return np.searchsorted(np.cumsum(weights) / weights.sum(), quantiles)


def _draw_empty_cells(
    schema: Schema, is_complete: Flags, n_rows: int, random: np.random.Generator
) -> tuple[Flags, Floats]:
    """`[columns, N]` flags for the cells to empty, and their chances. Each row has an unknown one.

    A column that had gaps is left alone until a quarter of the complete ones are empty, and emptied
    like them from a half. So a gap keeps its learnt meaning in a row that is nearly whole.
    """
    rates = random.uniform(-0.05, 1.05, n_rows).clip(0, 1)  # Some rows are at each end.
    chances = is_complete[:, None] * rates
    is_emptied = random.random(chances.shape) < chances
    is_emptied[random.choice(np.flatnonzero(is_complete), n_rows), np.arange(n_rows)] = True

    is_read = np.isin(_names(schema), _names(network_schema(schema)))
    has_gaps = is_read & ~is_complete & ~np.isin(_names(schema), schema.series)
    empty_shares = is_emptied[is_complete].mean(0)
    chances[has_gaps] = rates * (4 * empty_shares - 1).clip(0, 1)
    is_emptied[has_gaps] = random.random((has_gaps.sum(), n_rows)) < chances[has_gaps]
    return is_emptied, chances


def _with_masked_dates(
    data: TrainingSet, rows: Integers, random: np.random.Generator
) -> TrainingSet:
    """These rows, some of them as if dated after the training period."""
    sample = data.take(torch.from_numpy(rows))
    if not data.masks:
        return sample
    draws = torch.from_numpy(random.random(len(rows)))
    masked = data.masks.dates[:, rows] & (draws < 3 * data.masks.chances[rows])
    return replace(sample, raw=sample.raw._replace(masked=masked))


def _with_cells_of(rows: Rows, data: TrainingSet, pipeline: Pipeline) -> TrainingSet:
    """`data`, with the numbers and the codes of these rows."""
    arrays = torch.from_numpy(rows.numbers), torch.from_numpy(rows.codes)
    numbers, codes = pipeline.network_columns(*arrays)
    return replace(data, raw=data.raw._replace(numbers=numbers, codes=codes))


def _as_training_set(
    emptied: Rows, whole: TrainingSet, sampled: Integers, rows: Rows, pipeline: Pipeline
) -> tuple[TrainingSet, Tensor]:
    """The emptied copies of `rows[sampled]` as the main network takes them, and their empty cells.

    The stages have learnt these rows' targets. So their features move towards the out-of-fold ones,
    by the share of each that the emptied row has kept.
    """
    cells, features = _staged(emptied, whole, pipeline)
    distinct, of_row = np.unique(sampled, return_inverse=True)
    in_sample = _staged(rows[distinct], whole, pipeline)[1][of_row]
    kept_shares = (features * in_sample / (in_sample.square() + 1e-12)).clamp(0, 1)
    features = features + kept_shares * (whole.features - in_sample)
    raw = _with_cells_of(emptied, whole, pipeline).raw._replace(cells=cells)
    flags = [raw.numbers.isnan(), raw.codes == MISSING, torch.from_numpy(emptied.texts == "")]
    return replace(whole, raw=raw, features=features), torch.cat(flags).float()


def _staged(rows: Rows, like: TrainingSet, pipeline: Pipeline) -> tuple[Tensor, Tensor]:
    """The `[texts, N]` codes of whole texts, and the stages' `[N, features]`."""
    n_features = like.features.shape[1]
    cells = torch.zeros(len(rows.texts), len(rows), dtype=torch.int64)
    features = torch.zeros(len(rows), n_features, dtype=torch.float32)
    if not n_features:
        return cells, features
    lengths = np.vectorize(len, otypes=[int])(rows.texts).sum(0)
    by_length = torch.from_numpy(np.argsort(lengths))  # Blocks then need little padding.
    for block in by_length.split(min(2 * pipeline.rows_per_run, _BLOCK_ROWS)):
        numbers, codes, texts = pipeline.tensors(rows[block.numpy()])
        inputs, _ = pipeline.run_network(*pipeline.network_columns(numbers, codes), texts)
        features[block] = inputs.indicators[-n_features:].T
        if texts:
            cells[:, block] = pipeline.text_codes(texts)
    return cells, features


# The labels and the loss.


def _labels(criterion: Criterion, outputs: Tensor, level_shifts: Tensor, targets: Tensor) -> Tensor:
    """Whole rows' `[classes, N]` probabilities, or their predictions, spreads and outcomes.

    An outcome is the row's target, with its error made as large as the model expects on new rows.
    The `level_shifts` move the raw outputs, and leave the errors as they were.
    """
    if not isinstance(criterion, NumberCriterion):
        probabilities: Tensor = criterion.link(outputs + level_shifts)
        return probabilities
    predictions = criterion.link.mean(outputs + level_shifts)[0]
    spreads = criterion.link.spread(outputs)[0]
    errors = (targets - criterion.link.mean(outputs)[0]) / spreads
    errors = errors - criterion.objective.best_constant(errors.numpy(), np.ones(len(errors)))
    errors = errors / errors.abs().mean().clamp(min=1e-6)
    return torch.stack([predictions, spreads, predictions + errors * spreads])


def _equal_ratios(forecast: ForecastLayer, outputs: Tensor, whole: Rows, emptied: Rows) -> Tensor:
    """The `[N]` ratios under which emptied rows get the forecasts that whole ones do.

    These differ from the whole rows' `outputs`, as the forecaster too reads some of the columns.
    """

    def forecasts(ratios: Tensor, rows: Rows) -> Tensor:
        return forecast.adjust(ratios, torch.tensor(rows.numbers), torch.tensor(rows.codes))[0]

    at_zero = forecasts(torch.zeros_like(outputs), emptied)
    slopes = forecasts(torch.ones_like(outputs), emptied) - at_zero
    return torch.where(slopes > 0, (forecasts(outputs, whole) - at_zero) / slopes, outputs[0])


def _loss(criterion: Criterion, error_factor: float, outputs: Tensor, labels: Tensor) -> Tensor:
    """The log loss; or a number's own loss, with a Laplace log loss for each of its two spreads."""
    link = criterion.link
    if not isinstance(link, MeanAndSpread):
        return -(labels * link.logits(outputs).log_softmax(0)).sum(0).mean()
    assert isinstance(criterion, NumberCriterion)
    whole_predictions, whole_spreads, outcomes = labels
    predictions = link.mean(outputs)[0]
    noise, unknown = link.spread(outputs)
    errors = (predictions - whole_predictions).abs()
    usual_error = errors.detach().mean() + 1e-6
    # A row that lacks little must be fitted the more closely.
    if criterion.predicts_mean:
        losses = errors.square() / (usual_error * (unknown.detach() + usual_error))
    else:
        pinball_losses = criterion.objective.losses(outcomes, predictions, torch)
        losses = _PINBALL_LOSS_WEIGHT * pinball_losses / (unknown + noise).detach()
    unknown_losses = _UNKNOWN_LOSS_WEIGHT * (
        error_factor * errors.detach() / unknown + unknown.log()
    )
    noise_losses = _NOISE_LOSS_WEIGHT * (whole_spreads / noise + noise.log())
    total: Tensor = losses + unknown_losses + noise_losses
    return total.mean()


def _train(
    network: MarginalNetwork,
    examples: _Examples,
    loss_of: Callable[[Tensor, Tensor], Tensor],
    recipe: Recipe,
    deadline: Deadline,
) -> None:
    optimiser = Optimiser(network.network, recipe)
    n_rows = examples.labels.shape[1]
    starts = [*range(0, n_rows - recipe.batch_size + 1, recipe.batch_size)] * recipe.epochs
    for step, start in enumerate(starts, 1):
        share_done = max(step / (len(starts) + 1), min(deadline.used(), step / _MIN_STEPS))
        if share_done >= 1:
            break
        inputs, empty_cells, main_outputs, labels = examples.block(start, recipe.batch_size)
        loss = loss_of(network(inputs, empty_cells, main_outputs), labels)
        loss = loss + recipe.sparsity * network.penalty()
        optimiser.step(loss, recipe.lr * rate("linear", step, share_done))


def _reliance(harms: Floats, surprises: Floats, is_complete: Flags) -> list[float]:
    """Each column's share of the `[N]` harm that empty cells do to the main network.

    `surprises` are the `[columns, N]` flags for emptied cells, less their chances. A tenth is
    shared evenly, as the estimates are noisy.
    """
    effects = (surprises @ (harms - harms.mean())).clip(min=1e-12) * is_complete
    shares = 0.9 * effects / effects.sum() + 0.1 * is_complete / is_complete.sum()
    return list(map(float, shares.round(6)))
