"""Small tables of our own, and ways to run the command on them."""

import csv
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from peoplecli.cli.app import app

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("PEOPLE_DATA", ROOT.parent / "shared" / "data"))
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="PEOPLE_DATA names no data folder")
COMMAND = [sys.executable, "-m", "peoplecli"]


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} in JSON"))

    @property
    def table(self):
        return pl.read_csv(self.out.encode(), separator="\t", infer_schema=False)

    @property
    def probabilities(self):
        return self.table.select(pl.col("^p_.*$").cast(pl.Float64)).to_numpy()


def run(*arguments, stdin=None):
    """The command, in this process. Any exception but an exit fails the test."""
    words = [str(argument) for argument in arguments]
    result = CliRunner().invoke(app, words, input=stdin, catch_exceptions=False)
    return Result(result.exit_code, result.stdout, result.stderr)


def ok(*arguments, stdin=None):
    result = run(*arguments, stdin=stdin)
    assert result.status == 0, result.err
    return result


def refused(*arguments, saying, status=1, stdin=None):
    result = run(*arguments, stdin=stdin)
    assert result.status == status, result.out + result.err
    assert result.out == ""
    message = result.err.splitlines()[-1]
    for words in [saying] if isinstance(saying, str) else saying:
        assert words in message
    return result


def spawn(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **options)


def customers(n_rows, seed=0):
    """A table with a column of every kind, whose target depends on several of them."""
    random = np.random.default_rng(seed)
    age = random.integers(18, 80, n_rows)
    spend = random.uniform(1_000, 90_000, n_rows).round(2)
    city = random.choice(["Köln", "New York", "Paris"], n_rows)
    active = random.random(n_rows) < 0.5
    days = random.integers(0, 1_000, n_rows)
    risk = (age - 49) / 12 - (spend - 45_000) / 25_000 + 1.5 * (city == "Paris") - active
    return pl.DataFrame(
        {
            "id": [f"{number:05d}" for number in range(n_rows)],
            "age": age,
            "spend": spend,
            "city": city,
            "active": np.where(active, "true", "false"),
            "joined": (np.datetime64("2021-01-01") + days).astype(str),
            "churn": np.where(risk + random.logistic(0, 0.5, n_rows) > 0, "stay", "leave"),
        }
    )


def houses(n_rows, seed=0):
    """A skewed price, whose noise grows with it, from a column of each kind."""
    random = np.random.default_rng(seed)
    area, town = random.uniform(30, 200, n_rows).round(1), random.choice(["Ayr", "Bath"], n_rows)
    sold = np.datetime64("2021-01-01") + random.integers(0, 1_000, n_rows)
    filler = ["bright", "quiet", "near", "the", "shops", "roomy", "café", "old", "street", "flat"]
    pool = random.random(n_rows) < 0.3
    blurbs = [" ".join([*random.choice(filler, 5), *["pool"] * has]) for has in pool.tolist()]
    logarithm = area / 100 + 0.4 * (town == "Bath") + 0.5 * pool + random.normal(0, 0.1, n_rows)
    return pl.DataFrame(
        {
            "area": area,
            "town": town,
            "sold": sold.astype(str),
            "blurb": blurbs,
            "price": (50_000 * np.exp(logarithm)).round(),
        }
    )


def loans(n_rows, seed=0):
    """About one row in fifteen is bad, which is the first class."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, 4)).round(3)
    bad = 1.2 * x[:, 0] - 0.6 * x[:, 1] + random.logistic(size=n_rows) > 3.3
    frame = pl.DataFrame(x, schema=["debt", "income", "noise", "static"])
    return frame.with_columns(status=pl.Series(np.where(bad, "bad", "good")))


def as_rows(frame):
    return [frame.columns, *([str(cell) for cell in row] for row in frame.iter_rows())]


def delimited(rows, separator=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def save(name, content):
    path = Path(name)
    if isinstance(content, pl.DataFrame):
        content = content.write_csv()
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def train_on(frame, *flags, target="churn", name="m"):
    """A quick model of a table, in the current folder. A random holdout is not learnt after."""
    arguments = ["--data", save(f"{name}.csv", frame), "--target", target]
    if not {"--folds", "--split-time"} & set(map(str, flags)):
        arguments.append("--no-refit")
    with patch("peoplecli.evaluation.intervals._BOOTSTRAP_CELLS", 0):  # The fewest resamples.
        return ok("train", name, *arguments, "--network", "linear", "--epochs", 8, *flags)


def plain_onnx(path, frame):
    """The outputs for raw columns, with onnxruntime and no code of the package."""
    import onnxruntime  # After the package, which turns its telemetry off.

    session = onnxruntime.InferenceSession(path)
    names = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    types = {each.name: each.type for each in session.get_inputs()}
    feed = {}
    for column, name in names.items():
        if types[name] == "tensor(string)":
            feed[name] = frame[column].cast(pl.String).fill_null("").to_numpy()
        else:
            feed[name] = frame[column].cast(pl.Float64, strict=False).to_numpy()
    return session.run(None, feed)
