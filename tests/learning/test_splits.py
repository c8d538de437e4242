import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.evaluation.sources import split_mask
from peoplecli.learning.splits import Splitter
from tests.learning.problems import problem_of
from tests.support import customers, loans, ok, refused, save, train_on


def test_splits_are_stratified():
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [900, 99, 1])
    assert np.bincount(labels[Splitter(labels).holdout(0.2, random).test]).tolist() == [180, 20]
    folds = Splitter(labels).folds(5, random)
    assert [(len(s.test), np.sum(labels[s.test] == 0)) for s in folds] == [(200, 180)] * 5
    assert sorted(np.concatenate([split.test for split in folds])) == list(range(1_000))
    assert not any(np.isin(split.test, split.train).any() for split in folds)


def test_groups_stay_whole_and_rare_classes_are_shared_out():
    random = np.random.default_rng(0)
    groups = random.integers(200, size=2_000)
    splitter = Splitter((groups < 10).astype(int), groups=groups)
    for split in (splitter.holdout(0.2, random), *splitter.folds(5, random)):
        assert not np.isin(groups[split.test], groups[split.train]).any()
        assert len(split.test) == pytest.approx(400, abs=20)
        assert (groups[split.test] < 10).any()


def test_tests_come_after_training_and_equal_times_stay_together():
    random = np.random.default_rng(0)
    times = random.integers(50, size=2_000).astype(float)
    splitter = Splitter(np.zeros(2_000, int), times=times)
    holdout, folds = splitter.holdout(0.2, random), splitter.folds(5, random)
    assert (len(holdout.test), len(folds)) == (pytest.approx(400, abs=25), 5)
    for split in (holdout, *folds):
        assert times[split.train].max() < times[split.test].min()


@pytest.mark.parametrize("flag", ["split_group", "split_time"])
def test_every_fold_that_training_uses_follows_the_split(flag):
    key = np.random.default_rng(0).integers(40, size=400)
    frame = loans(400).rename({"status": "y"}).with_columns(debt=key, key=key)
    problem, _ = problem_of(frame, **{flag: "key"})
    keys, folds = problem.data.raw.numbers[0].numpy(), problem.folds
    splits = [split for split in (*folds.cross_fitting, *folds.bagging) if len(split.test)]
    assert len(splits) >= 8
    for train, test in splits:
        assert not set(keys[train]) & set(keys[test])
        assert flag == "split_group" or keys[train].max() < keys[test].min()


def test_folds_test_every_row_with_a_model_that_had_not_seen_it():
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(120, 60))).with_columns(y=random.random(120) < 0.5)
    flags = ["--data", save("t.csv", frame), "--target", "y", "--network", "mlp", "--folds", 3]
    assert ok("train", "m", *flags, "--json").json[0]["rows"] == 120
    tested, trained = (ok("eval", "m", "--split", s, "--json").json[0] for s in ("test", "train"))
    assert tested["rows"] == trained["rows"] == 120
    assert tested["roc_auc"] < 0.65 < trained["roc_auc"]
    assert peoplecli.load("m").results("test").targets.tolist() == frame["y"].to_list()
    assert len(peoplecli.predict("m", frame, coverage=0.9).sets) == 120


def test_folds_follow_groups_and_time():
    frame = loans(240).with_columns(key=pl.int_range(240) // 6)
    quick = {"network": "linear", "epochs": 2, "folds": 4}
    by_time = peoplecli.train("m", frame, "status", split_time="key", **quick)
    assert split_mask(by_time, "test").tolist() == [False] * 120 + [True] * 120
    by_group = peoplecli.train("m", frame, "status", split_group="key", **quick)
    groups = by_group.results("test").groups.reshape(40, 6)
    assert (groups == groups[:, :1]).all()
    assert len(set(groups[:, 0])) == 40


def test_split_time_governs_the_holdout_and_validation():
    frame = customers(300)
    assert '--split-time "joined"' in train_on(frame).err
    assert "--split-time" not in train_on(frame, "--split-time", "joined").err
    model = peoplecli.load("m")
    held = split_mask(model, "test")
    assert frame.filter(~held)["joined"].max() < frame.filter(held)["joined"].min()
    assert "joined" in model.features


def test_split_group_holds_out_whole_people():
    frame = customers(400).with_columns(customer_id=pl.int_range(400) // 8 + 1_000)
    assert '--split-group "customer_id"' in train_on(frame).err
    assert "--split-group" not in train_on(frame, "--split-group", "customer_id").err
    held = split_mask(peoplecli.load("m"), "test")
    assert not set(frame.filter(held)["customer_id"]) & set(frame.filter(~held)["customer_id"])
    assert ok("score", "m", save("t.csv", customers(3)), "--engine", "torch").table.height == 3


@pytest.mark.parametrize(
    ("flags", "saying", "status"),
    [
        (["--split-time", "city"], "dates or numbers", 1),
        (["--split-time", "same"], "too few times", 1),
        (["--split-group", "same"], "too few groups", 1),
        (["--split-group", "churn"], "is the target", 2),
        (["--split-time", "joined", "--split-group", "city"], "one way", 2),
        (["--folds", 3, "--holdout", 0.2], "place of a holdout", 2),
        (["--folds", 40], "too few for 40 folds", 1),
        (["--refit", "--holdout", 0], "needs a holdout", 2),
    ],
)
def test_splits_that_cannot_be_made(flags, saying, status):
    path = save("t.csv", customers(60).with_columns(same=1))
    refused("train", "m", "--data", path, "--target", "churn", *flags, saying=saying, status=status)


def test_a_class_that_first_appears_after_the_cut_is_named():
    frame = customers(300).with_columns(week=pl.format("0{}", pl.int_range(300) // 30))
    frame = frame.with_columns(
        churn=pl.when(pl.col("week") == "09").then(pl.lit("new")).otherwise("churn")
    )
    assert 'No training row has the class "new"' in train_on(frame, "--split-time", "week").err
    assert ok("eval", "m", "--json").json[0]["baseline_log_loss"] < 5


def test_a_split_far_from_the_share_asked_for_is_flagged():
    frame = customers(240).with_columns(week=pl.int_range(240).clip(upper_bound=30))
    assert "210 of 240 rows are held out" in train_on(frame, "--split-time", "week").err


def test_a_number_that_rows_were_split_by_moves_on_without_drift():
    def weeks(first, seed):
        return customers(1_000, seed).with_columns(week=first + pl.int_range(1_000) // 20)

    model = peoplecli.train("m", weeks(0, 0), "churn", split_time="week", network="linear")
    summary = peoplecli.score(model, weeks(50, 1), "out.tsv", engine="torch")
    assert summary.drifted == []
    assert ["past the end" in text for text in summary.warnings if "week" in text] == [True]
