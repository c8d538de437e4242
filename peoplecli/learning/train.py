"""Trains a pipeline: fits the encoders, runs the learners, blends them and calibrates."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.config import Config
from peoplecli.cores import allowed_cores
from peoplecli.events import Epoch, Progress
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.blend import best_share, blended
from peoplecli.learning.calibration import Judge
from peoplecli.learning.context import float32_default, training_threads
from peoplecli.learning.criteria import Criterion
from peoplecli.learning.deadline import Deadline
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Cells, Raw
from peoplecli.learning.learners.base import Problem, Stage
from peoplecli.learning.learners.neural.loop import Neural
from peoplecli.learning.learners.neural.network import Network
from peoplecli.learning.learners.ridge import Ridge
from peoplecli.learning.learners.target_encoding import TargetEncoding
from peoplecli.learning.links import MeanAndSpread, Softmax, link_for
from peoplecli.learning.loading import STAGES
from peoplecli.learning.pipeline import Pipeline
from peoplecli.learning.recipes import recipe_for
from peoplecli.learning.splits import Folds, Splitter, usable
from peoplecli.learning.training_set import TrainingSet
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema

_CROSS_FITTING_FOLDS = 5
_DEBIASED_ROWS = 50_000
_TRAINING_SHARE = 0.93  # Of a time limit. The rest is for the last validation and calibration.


@dataclass(frozen=True)
class Fitted:
    """A trained pipeline as data. Its `validation_outputs` are calibrated and out of fold."""

    architecture: Architecture
    weights: dict[str, Array]
    history: list[Epoch]
    best_epoch: int | None
    validation_rows: Integers
    validation_outputs: Floats


def train_pipeline(
    schema: Schema, examples: Examples, splitter: Splitter, config: Config, progress: Progress
) -> Fitted:
    deadline, random = Deadline(config.time_limit), np.random.default_rng(config.seed)
    texts = [Cells.of(column) for column in examples.rows.texts]
    recipe = recipe_for(config, schema, examples, texts)
    architecture, rows = recipe.architecture, examples.rows
    with training_threads(allowed_cores(config.threads)) as pool:
        with float32_default():
            encoder, link = Encoder(schema, architecture), link_for(schema.target, architecture)
        encoder.fit(
            Raw(torch.tensor(rows.numbers), torch.tensor(rows.codes), torch.empty(0)), texts
        )
        targets = torch.tensor(examples.targets)
        targets = link.standardise(targets) if isinstance(link, MeanAndSpread) else targets.long()
        data = TrainingSet.of(encoder, rows, texts, targets, examples.weights, random)
        crossed = architecture.stages and recipe.patience
        cross_fitting = usable(splitter.folds(_CROSS_FITTING_FOLDS, random)) if crossed else []
        sample = torch.from_numpy(random.permutation(len(rows)))
        share = recipe.validation if recipe.patience else 0
        bagging = splitter.bagging(architecture.n_folds, share, random)
        problem = Problem(
            data=data,
            criterion=Criterion(schema.target.losses[0], link),
            folds=Folds(cross_fitting, bagging, splitter.ordered),
            sample=sample,
            pool=pool,
            deadline=deadline.remainder(_TRAINING_SHARE),
            progress=progress,
        )
        for learner in (Ridge(architecture), TargetEncoding(architecture)) * len(
            architecture.stages
        ):
            if member := learner.fit(problem, random):
                if member.features is not None:
                    data = data.with_features(member.features)
                problem = replace(problem, data=data, earlier=[*problem.earlier, member])
        problem = replace(
            problem, criterion=Criterion(config.loss or schema.target.losses[0], link)
        )
        neural = Neural(recipe, config.seed).fit(problem, random)
        ridge, held = next(iter(problem.earlier), None), problem.validation_rows
        outputs, weight = torch.zeros(link.d_out, 0).float(), torch.zeros(()).float()
        if neural.outputs is not None:
            judge, outputs = Judge(problem, held, neural.temperature), neural.outputs
            if ridge and ridge.outputs is not None:
                weight = best_share(judge, outputs, ridge.outputs)
                outputs = blended(outputs, ridge.outputs, weight)
            if isinstance(link, Softmax):
                judge.calibrated_loss(outputs)
                link.temperature.fill_(judge.temperature)
        modules = [m.module for m in problem.earlier if isinstance(m.module, Stage)]
        stages = (
            dict(zip(STAGES, modules, strict=False)) if weight or data.features.shape[1] else {}
        )
        assert isinstance(neural.module, Network)
        pipeline = Pipeline(encoder, stages, neural.module, weight, link).eval()
        if isinstance(link, MeanAndSpread):
            totals = torch.zeros(3, dtype=torch.float64)
            for block in sample[:_DEBIASED_ROWS].split(pipeline.rows_per_run):
                inputs, truth, weights = data.batch(block[None])
                raw = neural.module(type(inputs)(*(part[0] for part in inputs)))
                if stages and ridge and ridge.fitted is not None:
                    raw = blended(raw, ridge.fitted[:, block], weight)
                means = link.mean(raw)
                totals += (torch.cat([truth, means, torch.ones_like(means)]) * weights).sum(1)
            actual, predicted, total = totals.tolist()
            link.bias.fill_(actual / predicted if link.positive else (actual - predicted) / total)
        return Fitted(
            replace(architecture, stages=tuple(stages)),
            {name: tensor.contiguous().numpy() for name, tensor in pipeline.state_dict().items()},
            list(neural.history),
            max((each.epoch for each in neural.history if each.best), default=None),
            held.numpy(),
            link(outputs).T.numpy(),
        )
