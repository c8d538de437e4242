import json

import numpy as np
import onnx
import polars as pl
import pytest
from onnx import numpy_helper

import peoplecli
from peoplecli.exporting.parity import largest_difference
from peoplecli.exporting.results import TOLERANCE
from peoplecli.model.export_file import ExportFile
from peoplecli.presets import sample_path
from peoplecli.schema.columns import CategoryColumn
from tests.support import ROOT, customers, ok, plain_onnx, refused, train_on


def test_the_file_is_as_the_format_says(home, trained):
    path = home / "exports" / "churn.onnx"
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    double, string = onnx.TensorProto.DOUBLE, onnx.TensorProto.STRING
    inputs = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
    assert inputs == {
        "age": double,
        "spend": double,
        "city": string,
        "active": string,
        "joined": double,
    }
    assert [each.name for each in model.graph.output] == ["label", "probabilities"]
    metadata = {each.key: each.value for each in model.metadata_props}
    assert (metadata["format_version"], json.loads(metadata["classes"])) == ("4", ["leave", "stay"])
    assert metadata["fingerprint"] == ok("info", "churn", "--json").json[0]["fingerprint"]
    for private in (str(trained), str(ROOT), "site-packages", "customers.csv", "sketch"):
        assert private.encode() not in path.read_bytes()


def test_weights_are_stored_once_and_the_scorer_runs_only_public_nodes(trained):
    path = trained / "exports" / "churn.onnx"
    public, core = onnx.load(path), onnx.load_from_string(ExportFile.read(path).core.content)
    for part in ("node", "initializer"):
        shown = [each.SerializeToString() for each in getattr(public.graph, part)]
        assert all(each.SerializeToString() in shown for each in getattr(core.graph, part))
    assert path.stat().st_size < 1.25 * core.ByteSize()  # The rest is the schema.


def test_json_and_parity_table(home):
    (result,) = ok("export", "onnx", "politics", "--json").json
    assert result["rows_checked"] > 240
    assert result["max_abs_diff"] == max(check["max_abs_diff"] for check in result["checks"])
    rows = pl.read_csv(sample_path("train"), separator="\t")
    expected = peoplecli.Predictor("politics", engine="torch").predict(rows).probabilities
    assert (
        abs(plain_onnx(result["path"], rows)[1] - expected).max() <= result["max_abs_diff"] + 1e-7
    )
    assert ok("export", "onnx", "politics").out.count("pass") == 4


def corrupt_weights(graph):
    weight = max(graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * 1.01, weight.name))


def corrupt_lookup(graph):
    table = next(a for node in graph.node for a in node.attribute if a.name == "values_int64s")
    table.ints[:] = table.ints[::-1]


def corrupt_labels(graph):
    table = next(a for node in graph.node for a in node.attribute if a.name == "values_strings")
    table.strings[:] = table.strings[::-1]


@pytest.mark.parametrize("corrupt", [corrupt_weights, corrupt_lookup, corrupt_labels])
def test_a_corrupted_graph_fails_parity_and_is_not_written(home, monkeypatch, corrupt):
    build = onnx.helper.make_model

    def corrupted(*arguments, **options):
        model = build(*arguments, **options)
        if model.graph.name == "people":
            corrupt(model.graph)
        return model

    monkeypatch.setattr(onnx.helper, "make_model", corrupted)
    before = {path: path.read_bytes() for path in (home / "exports").iterdir()}
    refused("export", "onnx", "politics", saying=["failed parity", "not written"])
    assert {path: path.read_bytes() for path in (home / "exports").iterdir()} == before


@pytest.mark.parametrize(
    ("distance", "allowed"), [(1, 1e-4), (20, 1e-4), (-200, 1e-3), (20_000, 0.1)]
)
def test_a_regressions_parity_is_looser_only_past_20_standard_deviations(distance, allowed):
    """`distance` from the median and the `allowed` difference are in standard deviations."""
    deviation = 3.0
    expected = 1e6 + deviation * np.array([[0.0], [0.0], [distance]])
    for times, passes in ((0.99, True), (1.01, False)):
        found = expected + np.array([[0], [0], [times * allowed * deviation]])
        assert (largest_difference(found, expected, deviation) <= TOLERANCE) == passes
    usual_row_off = expected + np.array([[1.01e-4 * deviation], [0], [0]])
    assert largest_difference(usual_row_off, expected, deviation) > TOLERANCE


def test_awkward_names_export_cleanly():
    names = {"age": "label", "spend": "", "city": "input_label", "active": "people/core/codes"}
    cities = {"Köln": "k\u0131r", "Paris": "kir", "New York": "unknown"}
    frame = customers(100).drop("joined").with_columns(pl.col("city").replace(cities)).rename(names)
    train_on(frame, "--positive", "leave", "--missing", "Unknown")
    scored = ok("score", "m", "m.csv")
    inputs = [each.name for each in onnx.load("exports/m.onnx").graph.input]
    assert inputs == ["input_input_label", "input_", "input_label", "people/core/codes"]
    labels, found = plain_onnx("exports/m.onnx", frame)
    assert found == pytest.approx(scored.probabilities, abs=1e-6)
    assert labels.tolist() == scored.table["prediction"].to_list()


def random_column(kind, random, n_rows):
    if kind == "number":
        cells = pl.Series(
            random.normal(random.choice([0, 1.7e9]), 10.0 ** random.integers(-2, 3), n_rows)
        )
    else:
        levels = {
            "boolean": ["yes", "no"],
            "category": ["a b", "ß", "İ", "NA", "7"],
            "wide": range(70),
        }
        cells = pl.Series(
            random.choice([f"{x}" if kind != "wide" else f"w{x}" for x in levels[kind]], n_rows)
        )
    return cells.scatter(np.flatnonzero(random.random(n_rows) < random.choice([0, 0.2])), None)


@pytest.mark.parametrize(
    ("seed", "network", "kinds"),
    [
        pytest.param(0, "ensemble", ["number"], marks=pytest.mark.slow),
        (1, "ensemble", ["category", "boolean", "wide"]),
        pytest.param(2, "mlp", ["wide"], marks=pytest.mark.slow),
        (3, "transformer", ["number", "boolean", "category"]),
        pytest.param(
            4, "linear", ["number", "category", "boolean", "wide"], marks=pytest.mark.slow
        ),
    ],
)
def test_a_random_schema_exports_within_parity(seed, network, kinds):
    random = np.random.default_rng(seed)
    chosen = [*kinds, *random.choice(kinds, random.integers(0, 3) * bool(seed))]
    frame = pl.DataFrame(
        {f"c{at}": random_column(kind, random, 900) for at, kind in enumerate(chosen)}
    )
    frame = frame.with_columns(y=random.integers(random.integers(2, 6), size=900))
    model = peoplecli.train("m", frame, "y", network=network, epochs=2)
    expected = peoplecli.Predictor(model, engine="torch").predict(frame).probabilities
    found = plain_onnx(peoplecli.export_onnx(model).path, frame)[1]
    assert found == pytest.approx(expected, abs=1e-4)


def test_the_graph_knows_raw_training_spellings_and_parity_feeds_them(monkeypatch):
    padded = pl.when(pl.col("age") % 2 == 0).then(pl.format("  {} ", "city")).otherwise("city")
    frame = customers(300).drop("joined").with_columns(city=padded)
    frame = frame.with_columns(frame["city"].scatter(range(0, 300, 7), " Unknown "))
    options = peoplecli.ReadOptions(missing="unknown")
    frame.write_parquet("t.parquet")
    model = peoplecli.train("m", "t.parquet", "churn", network="linear", epochs=8, options=options)
    expected = peoplecli.Predictor(model, engine="torch").predict(frame).probabilities
    assert plain_onnx(peoplecli.export_onnx(model).path, frame)[1] == pytest.approx(
        expected, abs=1e-5
    )
    known = CategoryColumn.graph_codes.func
    forgetful = property(lambda column: {k.strip(): v for k, v in known(column).items()})
    monkeypatch.setattr(CategoryColumn, "graph_codes", forgetful)
    with pytest.raises(peoplecli.ModelError, match="failed parity"):
        peoplecli.export_onnx(model)
