from pathlib import Path

import polars as pl
import pytest

from peoplecli.presets import sample_path
from tests.support import SHARED, delimited, needs_shared, ok, refused, save

NINE = [
    ["1", "0.24", "1", "0", "0", "0.2950", "0", "0", "1"],
    ["0", "0.57", "0", "0", "1", "0.7120", "0", "1", "0"],
    ["1", "0.63", "0", "1", "0", "0.7580", "1", "0", "0"],
]
TABLE = """sex,age,state,income,politics
female,24,michigan,29500,liberal
male,57,oklahoma,71200,moderate
female,63,nebraska,75800,conservative
"""
REGIONS = {"state": "region", "michigan": "eastern", "nebraska": "western", "oklahoma": "central"}


def layouts(task):
    regions = TABLE
    for state, region in REGIONS.items():
        regions = regions.replace(state, region)
    junk = {"gender": lambda row: ["?", *row[1:]], "politics": lambda row: [*row[:6], "x", "", "9"]}
    return {
        "nine": delimited(NINE, "\t"),
        "commas and comments": "# sex, age, state, income, politics\n"
        + delimited(NINE)
        + "# end\n",
        "spaces": "# sex age state income politics\n"
        + "".join(f" {'   '.join(r)} \n" for r in NINE),
        "male as -1": delimited([[row[0].replace("0", "-1"), *row[1:]] for row in NINE], "\t"),
        "seven": delimited([[*row[:6], row[6:].index("1")] for row in NINE], "\t"),
        "no target": delimited([row[1:] if task == "gender" else row[:6] for row in NINE], "\t"),
        "junk target": delimited(map(junk[task], NINE), "\t"),
        "trailing tab": delimited([[*row, ""] for row in NINE], "\t"),
        "regions": regions,
    }


@pytest.mark.parametrize("task", ["gender", "politics"])
@pytest.mark.parametrize("layout", layouts("gender"))
def test_every_layout_scores_as_the_table(home, task, layout):
    expected = ok("score", task, save("table.csv", TABLE), "--keep", "age")
    assert (
        ok("score", task, save("rows.txt", layouts(task)[layout]), "--keep", "age").out
        == expected.out
    )


@pytest.mark.parametrize(
    ("row", "saying"),
    [
        (NINE[0][:8], "found 8 fields, expected 9"),
        (["1", "old", *NINE[0][2:]], '"age" needs a number'),
        (["1", "0.2", "1", "1", *NINE[0][4:]], "one-hot"),
        (["2", *NINE[0][1:]], "1 for female"),
    ],
)
def test_a_bad_encoded_row_is_named(home, row, saying):
    path = save("rows.txt", delimited([*NINE, row, *NINE], "\t"))
    refused("score", "politics", path, "-o", "out.tsv", saying=["rows.txt, line 4", saying])
    assert not list(home.glob("*out.tsv*"))


def test_a_short_first_row_is_no_title(home):
    refused(
        "score", "gender", save("rows.txt", delimited([NINE[0][:4], *NINE], "\t")), saying="line 1"
    )


def test_a_layout_without_a_needed_column(home):
    refused("score", "politics", save("rows.txt", layouts("gender")["no target"]), saying='"sex"')


def test_the_bundled_sample_is_the_generators():
    for split, rows, seed in (("train", 200, 1), ("test", 40, 2)):
        made = ok("sample", "--rows", rows, "--seed", seed, "--layout", "table").out
        assert made == Path(sample_path(split)).read_text()


def test_both_sample_layouts_hold_the_same_people(home):
    for layout in ("encoded", "table"):
        ok("sample", "--rows", 500, "--layout", layout, "-o", f"{layout}.tsv")
    assert ok("score", "gender", "encoded.tsv").out == ok("score", "gender", "table.tsv").out
    people = pl.read_csv("table.tsv", separator="\t")
    assert (people["age"].min(), people["age"].max()) == (18, 68)


def test_classes_keep_the_articles_order(home):
    gender, politics = ok("eval", "gender", "politics", "--json").json
    assert (gender["classes"], gender["positive"]) == (["male", "female"], "female")
    assert politics["classes"] == ["conservative", "moderate", "liberal"]
    assert min(gender["accuracy"], politics["accuracy"]) > 0.6


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("suffix", ["", "_one_hot"])
def test_the_authors_rows(suffix):
    train, test = (SHARED / "people" / f"people_{part}{suffix}.txt" for part in ("train", "test"))
    trained = ok("train", "--data", train, "--test", test, "--json").json
    assert [(each["name"], each["rows"]) for each in trained] == [
        ("gender", 200),
        ("politics", 200),
    ]
    for result in ok("eval", "--json").json:
        assert result["rows"] == 40
        assert result["accuracy"] > result["baseline_accuracy"]
        assert ok("score", result["name"], test, "--engine", "torch").table.height == 40


def test_other_columns_are_named_and_another_table_trains_as_any(brief_default):
    people = pl.read_csv(sample_path("train"), separator="\t")
    quick = ["--target", "sex", "--epochs", 1, "--json"]
    result = ok(
        "train",
        "gender",
        "--data",
        save("t.csv", people.with_columns(height=pl.col("age") % 9)),
        *quick,
    )
    columns = {each["name"]: each["kind"] for each in result.json[0]["columns"]}
    assert (result.json[0]["network"], columns["height"]) == ("transformer", "left out")
    for frame in (
        people.drop("state"),
        people.with_columns(pl.col("state").replace("michigan", "ohio")),
    ):
        result = ok("train", "gender", "--data", save("t.csv", frame), *quick)
        assert result.json[0]["network"] == "ensemble"
        assert "does not hold the People columns" in result.err
    refused("train", "gender", "--data", "t.csv", "--home", "new", saying='"ohio"')
