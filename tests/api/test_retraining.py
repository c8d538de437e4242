"""A model is its own recipe: `--like`, `train NAME --data FILE`, and `info`'s command."""

import dataclasses
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.cli.options import READING_FLAGS
from peoplecli.config import SETTINGS
from tests.support import ROOT, customers, ok, refused, save, train_on

QUICK = "--network linear --epochs 2"


def table(seed):
    random = np.random.default_rng(seed)
    days = np.datetime64("2023-01-01") + np.arange(200) // 4
    return customers(200, seed).with_columns(
        shop=pl.Series(list("abcd") * 50),
        day=pl.Series(days.astype(str)),
        years=pl.Series(random.uniform(0.5, 2, 200).round(2)),
        visits=pl.Series(random.poisson(3, 200)),
        note=pl.Series(random.choice(["late again", "pays early", "no news"], 200)),
    )


def plain(frame, name):
    save(f"{name}.csv", frame)
    return f"{name}.csv"


def awkward(frame, name):
    """Needs every reading option of text: no header, and cells that only flags can settle."""
    joined = pl.format("0{}/0{}/2021", pl.col("age") % 9 + 1, pl.col("visits") % 9 + 1)
    frame = frame.select("age", "spend", "city", joined.alias("joined"), "churn")
    text = frame.write_csv(separator="\t", include_header=False, decimal_comma=True)
    save(f"{name}.txt", text.encode("cp1252"))
    return f"{name}.txt"


def workbook(frame, name):
    frame.write_excel(f"{name}.xlsx", worksheet="May")
    return f"{name}.xlsx"


RECIPES = {
    f"--target churn {QUICK} --ignore spend --ignore note --categorical age --numeric id "
    "--weight years --positive leave --split-group day --holdout 0.3 --refit --unique --seed 7 "
    "--threads 1 --lr 0.02 --batch-size 16 --on-error skip --sample 150 --time-limit 600": plain,
    "--target visits --task regression --exposure years --loss tweedie --text note --epochs 2 "
    "--increasing age --decreasing spend --holdout 0": plain,
    f"--target visits {QUICK} --quantile 0.8 --series shop --split-time day --ahead 5": plain,
    f"--target spend {QUICK} --split-time day --every day --combine mean --holidays DE": plain,
    f"--target churn {QUICK} --recipe classic --folds 2 --sheet May": workbook,
    f"--target churn {QUICK} --separator tab --decimal , --encoding cp1252 --missing Paris "
    "--columns age,spend,city,joined,churn --date-order dmy --skip-rows 1": awkward,
}


def essence(name):
    model = peoplecli.load(name)
    return model.card.fingerprint, model.config, model.origin.options, model.rule


def test_the_recipes_hold_every_setting_and_reading_option():
    options = [each.name for each in dataclasses.fields(peoplecli.ReadOptions)]
    assert list(READING_FLAGS) == options
    flags = {word[2:].replace("-", "_") for word in " ".join(RECIPES).split() if word[:2] == "--"}
    assert flags == {"target", *SETTINGS, *options}


@pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))
@pytest.mark.slow
def test_every_way_of_training_again_gives_the_whole_commands_model(recipe, brief_default):
    old, new = (RECIPES[recipe](table(seed), name) for seed, name in enumerate(["old", "new"]))
    ok("train", "m", "--data", old, *recipe.split())
    ok("train", "whole", "--data", new, *recipe.split())
    Path(old).unlink()
    ok("train", "like", "--data", new, "--like", "models/m.safetensors")
    assert "lacks" not in ok("train", "m", "--data", new).err
    assert essence("like") == essence("m") == essence("whole") != essence("m@previous")
    command = ok("info", "like", "--json").json[0]["command"]
    assert f"command: {command}\n" in ok("info", "like").out
    Path("models/like.safetensors").unlink()
    ok(*shlex.split(command)[1:])
    assert essence("like") == essence("whole")


@pytest.fixture
def m():
    """A model with settings to forget, and next month's table."""
    train_on(customers(200), "--ignore", "age", "--categorical", "city", "--missing", "n.a.")
    save("new.csv", customers(200, 1))


def test_the_decision_comes_from_the_model_that_is_followed(m):
    ok("decide", "m", "--positive", "leave", "--top", 0.3)
    ok("train", "next", "--data", "new.csv", "--like", "m")
    ok("train", "m", "--data", "new.csv")
    assert essence("next") == essence("m")
    assert peoplecli.load("next").rule.top == 0.3


def test_flags_that_are_given_override_and_take_the_place_of_their_rivals(m):
    flags = ["--folds", 2, "--numeric", "age", "--ignore", "city", "--seed", 3]
    ok("train", "a", "--data", "new.csv", "--like", "m", *flags)
    config = peoplecli.load("a").config
    assert (config.ignore, config.categorical, config.numeric) == (("city",), (), ("age",))
    assert (config.folds, config.holdout, config.seed, config.epochs) == (2, 0, 3, 8)

    again = peoplecli.train("b", "new.csv", like="a", holdout=0.5, seed=0, ignore="spend")
    assert (again.config.folds, again.config.holdout, again.config.seed) == (None, 0.5, 0)
    assert again.config.ignore == ("city", "spend")


def test_a_file_of_test_rows_is_not_needed_again():
    train_on(customers(100), "--test", save("test.csv", customers(30, 2)))
    Path("test.csv").unlink()
    assert "test.csv, which is not read again" in ok("train", "m", "--data", "m.csv").err
    assert peoplecli.info("m").test_rows == 20


def test_a_new_column_is_left_out_and_may_go_again(m):
    save("wider.csv", customers(200, 1).with_columns(leak="churn"))
    for _ in range(2):
        assert 'Left out "leak"' in ok("train", "m", "--data", "wider.csv").err
        assert "leak" not in peoplecli.load("m").features
    assert "--ignore age --ignore leak" in peoplecli.info("m").command
    ok("train", "with", "--data", "wider.csv", "--like", "m", "--categorical", "leak")
    assert "leak" in peoplecli.load("with").features
    assert "lacks" not in ok("train", "m", "--data", "new.csv").err


def test_a_feature_is_required_and_an_ignored_column_is_not(m):
    ok("train", "m", "--data", save("less.csv", customers(200).drop("age")))
    save("less.csv", customers(200).drop("spend"))
    refused("train", "m", "--data", "less.csv", saying=['less.csv lacks "spend"', "--ignore"])
    ok("train", "m", "--data", "less.csv", "--ignore", "spend")
    ok("train", "m", "--data", "new.csv")
    assert peoplecli.load("m").features == ["city", "active", "joined"]


def test_a_frame_names_its_model_after_the_target():
    frame = customers(100).rename({"churn": "Will leave?"})
    model = peoplecli.train(frame, target="Will leave?", network="linear", epochs=1)
    assert model.name == peoplecli.load("Will_leave").name == "Will_leave"
    with pytest.raises(peoplecli.UsageError, match="by keyword"):
        peoplecli.train(frame, "Will leave?")


def test_a_target_starts_from_nothing_and_lists_what_is_lost(m):
    flags = ["--target", "churn", "--network", "linear", "--epochs", 3, "--categorical", "City"]
    said = ok("train", "m", "--data", "new.csv", *flags).err
    assert 'this one lacks: --ignore "age" --no-refit --missing "n.a.". To keep them' in said
    assert "age" in peoplecli.load("m").features
    assert '--like "m@previous"' in said
    ok("train", "m", "--data", "new.csv", "--like", "m@previous")
    assert "age" not in peoplecli.load("m").features


def test_a_built_in_task_is_followed_as_one():
    ok("train", "politics", "--epochs", 3, "--holdout", 0.2)
    ok("train", "mine", "--like", "politics")
    assert essence("mine") == essence("politics")
    ok(*shlex.split(peoplecli.info("politics").command)[1:])
    assert essence("mine") == essence("politics")


@pytest.mark.parametrize(
    ("model", "data", "saying"),
    [
        ("format1/models/churn", "format1/customers.csv", "does not record"),
        ("format2/models/lost", "format2/lost.csv", "decision was applied"),
        ("format3/models/claims", "format3/claims.csv", '--exposure "years" --increasing "weight"'),
        ("format3/models/sales", "format3/sales.csv", '--series "shop"'),
    ],
)
def test_files_of_earlier_formats_are_followed(model, data, saying, brief_default):
    like = ROOT / f"tests/fixtures/{model}.safetensors"
    frame = pl.read_csv(ROOT / "tests/fixtures" / data, infer_schema=False)
    frame = frame.sample(60, with_replacement=True, seed=0)
    if "format3" in model:
        frame = frame.with_columns(y=pl.Series(np.arange(60) % 7))
    if "sales" in model:
        months = (np.datetime64("2020-01") + np.arange(60) // 2).astype(str)
        frame = frame.with_columns(month=pl.Series(months), shop=pl.Series(["a", "b"] * 30))
        keys = peoplecli.load(like).card.schema.categories[0].levels
        shops = pl.col("shop").replace({"a": keys[0], "b": keys[1]})
        frame = frame.with_columns(shops, y=160 + 10 * pl.col("y"))
    assert saying in ok("train", "m", "--data", save("t.csv", frame), "--like", like).err
    new, old = peoplecli.load("m"), peoplecli.load(like)
    assert (new.config, new.rule) == (old.config, old.rule)
