"""A training table is read through a schema, which is inferred or is an earlier model's."""

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.errors import DataError
from peoplecli.events import silent
from peoplecli.home import Home
from peoplecli.model.file import load_model
from peoplecli.model.stored import to_json
from peoplecli.schema import schema as schema_module
from peoplecli.schema.schema import LeftOut, Schema
from peoplecli.tables.values import Notation
from peoplecli.tasks import Regression
from tests.schema.fitting import fitted
from tests.support import save

N_ROWS = 120
JUNE = {
    "mass": ["1,500 kg", "2,250 kg", "3,125 kg", "4,750 kg"],
    "day": ["01/06/2024", "02/06/2024", "03/06/2024", "04/06/2024"],
    "zone": ["1", "2", "1", "2"],
    "w": ["1", "2", "1", "2"],
    "y": ["1", "2", "1", "2"],
    "new": ["a", "b", "c", "d"],
}


def may():
    rows = range(N_ROWS)
    return {
        "mass": [f"{row % 17},5 kg" for row in rows],
        "day": [f"{row % 28 + 1:02}/05/2024" for row in rows],
        "zone": [("1", "2", "west")[row % 3] for row in rows],
        "w": [str(row % 3 + 1) for row in rows],
        "y": [str(row + 0.5) for row in rows],
    }


def test_a_saved_models_schema_reads_the_next_training_table():
    source = save("may.csv", pl.DataFrame(may()))
    peoplecli.train("m", source, "y", weight="w", network="linear", epochs=1, progress=silent)
    earlier = load_model(Home.at(None).new_model_path("m")).card.schema

    june = fitted(JUNE, like=earlier, weight="w")
    kinds = {column.name: column.kind for column in june.schema.features}
    assert kinds == {"mass": "number", "day": "date", "zone": "category"}
    assert june.values("mass") == [1.5, 2.25, 3.125, 4.75]
    assert np.diff(june.values("day")).tolist() == [86_400] * 3
    assert isinstance(june.schema.target, Regression)
    assert june.dataset.weights.tolist() == [1, 2, 1, 2]
    assert "as in training" in june.notes
    # The statistics are the new table's.
    assert (june.schema.numbers[0].high, june.schema.target.mean) == (4.75, pytest.approx(5 / 3))
    # Scoring gives the same numbers.
    rows, _ = fitted(source, weight="w").read(save("june.csv", pl.DataFrame(JUNE)))
    assert rows.numbers.tolist() == [june.values("mass"), june.values("day")]


def test_inference_alone_would_read_that_table_otherwise():
    june = fitted({name: cells for name, cells in JUNE.items() if name != "mass"})
    assert june.schema.target.classes == ["1", "2"]
    assert [june.summary(name).kind for name in ("day", "zone")] == ["left out", "number"]


@pytest.mark.parametrize(
    "settings",
    [
        {"weight": "w", "split_time": "day"},
        {"exposure": "w", "increasing": ["mass"]},
        {"split_group": "w"},
        {"series": ["zone"], "split_time": "day"},
        {"target": "zone"},
    ],
)
def test_a_table_reads_alike_through_its_own_fitted_schema(settings):
    inferred = fitted(may(), **settings)
    kept = fitted(may(), like=inferred.schema, **settings)
    assert to_json(kept.schema) == to_json(inferred.schema)
    for name in ("targets", "weights", "groups", "times"):
        np.testing.assert_equal(getattr(kept.dataset, name), getattr(inferred.dataset, name))


def test_a_kept_schema_refuses_another_unit():
    earlier = fitted(may()).schema
    with pytest.raises(DataError, match=r'"mass" needs a number \(in kg\) but holds "3 lb"'):
        fitted(JUNE | {"mass": ["3 lb"] * 4}, like=earlier)


def test_training_parses_each_column_once(monkeypatch):
    lengths = []
    parse = Notation.parse

    def counting_parse(notation, cells, **options):
        lengths.append(len(cells))
        return parse(notation, cells, **options)

    monkeypatch.setattr(Notation, "parse", counting_parse)
    columns = {name: cells for name, cells in may().items() if name != "zone"}
    fitted(columns, weight="w", split_time="day")
    assert lengths == [N_ROWS] * len(columns)


def test_roles_are_found_by_their_stored_keys_however_they_are_worded(monkeypatch):
    monkeypatch.setitem(schema_module._ROLE_WORDING, "weight", "row weights")
    left_out = [LeftOut("w", "the weight", 0), LeftOut("g", "the group that splits the rows", 0)]
    schema = Schema([], Regression("y"), left_out)
    assert (schema.weight, schema.group) == ("w", "g")
    assert schema.describe()[0].detail == "row weights"
