"""The articles' own recipes, and the short cycle that trains their networks by default."""

import math

from peoplecli.config import Article, Config
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.learners.neural.optimiser import Recipe


def classic(config: Config, article: Article | None) -> Recipe:
    """The task's own article; for a user's table, the article that has this kind of network."""
    is_transformer = config.network == "transformer"
    lr, epochs = (0.05, 2_500) if is_transformer else (0.01, 4_000)
    architecture = Architecture(
        network=config.network,
        scaling="decimal",
        d_hidden=article.d_hidden if article else 10,
        dropout=0.1 if is_transformer else 0.0,
        embedding_scale=0.01,
    )
    return Recipe(
        architecture=architecture,
        epochs=article.epochs if article else epochs,
        batch_size=10,
        lr=article.lr if article else lr,
        plain_sgd=True,
    )


# Steps, peak rate, weight decay and input noise, as cross-validated on 200 People training rows.
_CYCLES = {
    "transformer": (150, 0.02, 1.0, 0.1),
    "mlp": (400, 0.02, 0.5, 0.1),
    "linear": (400, 0.05, 0.03, 0.1),
}


def short_cycle(config: Config, article: Article, n_rows: int) -> Recipe:
    """An article's network on so few rows that none can be spared for validation."""
    steps, lr, weight_decay, noise = _CYCLES[config.network]
    batch_size = min(n_rows, 512)
    return Recipe(
        architecture=Architecture(network=config.network, d_hidden=article.d_hidden),
        epochs=max(math.ceil(steps / math.ceil(n_rows / batch_size)), 5),
        batch_size=batch_size,
        lr=lr,
        weight_decay=weight_decay,
        schedule="one-cycle",
        noise=noise,
    )
