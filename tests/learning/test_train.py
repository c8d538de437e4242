import re
import signal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.events import Advance, Epoch
from tests.support import customers, ok, refused, save, spawn, train_on


def test_json_and_the_default_network(brief_default):
    path = save("t.csv", customers(100))
    (result,) = ok("train", "m", "--data", path, "--target", "churn", "--json").json
    assert (result["name"], result["network"], result["rows"]) == ("m", "ensemble", 100)
    assert result["epochs"] >= result["best_epoch"] >= 1
    assert result["seconds"] > 0


@pytest.mark.parametrize("task", ["gender", "politics"])
@pytest.mark.parametrize(
    "flags",
    [
        ["--network", "transformer", "--loss", "mse"],
        ["--network", "mlp", "--loss", "cross-entropy"],
        ["--network", "linear"],
        ["--network", "ensemble"],
        ["--recipe", "classic"],
    ],
)
def test_any_network_and_loss_on_either_task(task, flags):
    (result,) = ok("train", task, *flags, "--epochs", 2, "--json").json
    assert result["epochs"] == 2
    assert all(
        result[flag[2:]] == value for flag, value in zip(flags[::2], flags[1::2], strict=True)
    )


def test_the_holdout_is_remembered_and_never_trained_on():
    # Labels are noise, so only rows that were trained on can be predicted.
    noise = np.random.default_rng(0).normal(size=(100, 61))
    frame = pl.DataFrame(noise[:, 1:]).with_columns(churn=pl.Series(noise[:, 0] > 0))
    model = peoplecli.train(
        "m",
        save("t.csv", frame),
        "churn",
        network="mlp",
        recipe="classic",
        epochs=150,
        lr=0.3,
        refit=False,
    )
    train, test = (peoplecli.evaluate(model, split=split) for split in ("train", "test"))
    assert (train.rows, test.rows) == (80, 20)
    assert train.accuracy == 1
    assert test.accuracy < 0.8


def test_test_rows_do_not_steer_training():
    data, found = customers(200), []
    for seed in (1, 2):
        model = peoplecli.train("m", data, "churn", test=customers(50, seed), epochs=3)
        found.append(peoplecli.predict(model, data).probabilities)
    assert np.array_equal(*found)


def test_a_changed_file_stops_eval_of_a_split():
    train_on(customers(100))
    save("m.csv", customers(100, seed=1))
    refused("eval", "m", saying="changed since training")


def test_a_moved_project_still_finds_its_rows(tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    monkeypatch.chdir("a")
    train_on(customers(100))
    monkeypatch.chdir(tmp_path)
    Path("a").rename("b")
    assert ok("--home", "b", "eval", "--json").json[0]["rows"] == 20


def test_no_holdout_means_no_test_figures():
    train_on(customers(100), "--holdout", 0)
    refused("eval", "m", saying="no held-out")
    refused("score", "m", "m.csv", "--coverage", 0.9, saying="held-out")
    assert "flatter" in ok("eval", "m", "--data", "m.csv").err


def test_stdin_keeps_its_test_figures():
    flags = ["--target", "churn", "--network", "linear", "--epochs", 1]
    ok("train", "m", "--data", "-", *flags, stdin=customers(100).write_csv())
    assert ok("eval", "m", "--json").json[0]["rows"] == 20
    refused("eval", "m", "--split", "train", saying="stdin")


def test_the_best_epoch_is_kept_and_progress_moves_within_one():
    events = []
    rows, once = customers(300), {"network": "mlp", "refit": False}
    model = peoplecli.train("m", rows, "churn", progress=events.append, **once)
    epochs = [event for event in events if isinstance(event, Epoch)]
    best = min(epochs, key=lambda epoch: epoch.validation_loss).epoch
    assert model.run.best_epoch == best < len(epochs) < 200
    shorter = peoplecli.train("s", rows, "churn", epochs=best, **once)
    # The network for unknown cells also trains for less, so the fingerprints differ.
    answers = [peoplecli.predict(each, rows).probabilities.tolist() for each in (shorter, model)]
    assert answers[0] == answers[1]

    slow = {"network": "linear", "epochs": 1, "batch_size": 4}
    peoplecli.train("b", customers(600), "churn", progress=events.append, **slow)
    assert any(isinstance(e, Advance) and e.task == "Training" and 0 < e.done < 1 for e in events)


@pytest.mark.parametrize("name", ["gender", "politics", "churn"])
def test_a_nan_loss_leaves_the_earlier_model(home, name):
    before = (home / "models" / f"{name}.safetensors").read_bytes()
    own = ["--data", "customers.csv", "--target", "churn"] if name == "churn" else []
    refused("train", name, *own, "--lr", "1e30", saying=["NaN", "--lr"])
    assert (home / "models" / f"{name}.safetensors").read_bytes() == before


def test_ctrl_c_leaves_the_earlier_model(home):
    before = {path: path.read_bytes() for path in (home / "models").iterdir()}
    with spawn("train", "gender", "--recipe", "classic", text=True) as process:
        next(line for line in process.stderr if line.startswith("epoch"))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert {path: path.read_bytes() for path in (home / "models").iterdir()} == before


@pytest.mark.parametrize(
    "arguments",
    [
        ["mine"],
        ["gender", "--holdout", 1],
        ["gender", "--epochs", 0],
        ["gender", "--lr", "nan"],
        ["--target", "x"],
        ["gender", "--ahead", 3],
        ["gender", "--ahead", 3, "--split-time", "age", "--holdout", 0.3],
        ["gender", "--ahead", 3, "--split-time", "age", "--test", "t.csv"],
    ],
)
def test_bad_usage(arguments):
    refused("train", *arguments, saying="Error", status=2)


def test_several_files_are_joined_by_name():
    frame = customers(200)
    parts = [
        save("a.csv", frame.head(120)),
        save("b.csv", frame.tail(80).select(frame.columns[::-1])),
    ]
    flags = ["--data", parts[0], "--data", parts[1]]
    ok("train", "j", *flags, "--target", "churn", "--network", "linear", "--epochs", 8)
    train_on(frame)
    joined, whole = ok("eval", "j", "m", "--by", "city", "--json").json
    assert (joined["rows"], joined["log_loss"]) == (40, whole["log_loss"])
    frame.tail(80).write_parquet("b.csv")
    assert ok("eval", "m", *flags, "--by", "spend", "--json").json[0]["rows"] == 200


def test_a_file_that_changes_under_training_is_refused():
    def rewrite(event):
        if isinstance(event, Advance) and event.task == "Reading":
            save("new.csv", customers(100, seed=1)).replace("t.csv")

    with pytest.raises(peoplecli.DataError, match="changed"):
        peoplecli.train("m", save("t.csv", customers(100)), "churn", progress=rewrite)


def test_refit_keeps_the_figures_of_the_fit_before_it():
    train_on(customers(300), name="held")
    plain = ["--data", "held.csv", "--target", "churn", "--network", "linear", "--epochs", 8]
    assert "replaces" not in ok("train", "m", *plain).err
    assert "refit" not in peoplecli.info("m").command
    assert "--no-refit" in peoplecli.info("held").command
    assert ok("info", "m", "--json").json[0]["rows"] == 300
    before, after = ok("eval", "held", "m", "--by", "city", "--json").json
    assert (after["log_loss"], after["gaps"]) == (before["log_loss"], before["gaps"])
    assert after["baselines"] == before["baselines"]
    assert "before the refit" in after["source"]
    assert ok("eval", "m", "--split", "train", "--json").json[0]["rows"] == 300
    found = [
        peoplecli.predict(name, customers(9), coverage=0.9).probabilities for name in ("held", "m")
    ]
    assert not np.array_equal(*found)
    assert "guaranteed" not in ok("score", "m", "held.csv", "--coverage", 0.9).err
    pages = [peoplecli.report(name).read_text() for name in ("held", "m")]
    importances = [re.findall(r"\d\.\d{4} ± \d\.\d{4}", page) for page in pages]
    assert len(importances[0]) == 5
    assert importances[0] == importances[1]
    assert "kept as m@previous" in train_on(customers(300)).err


def test_no_refit_saves_the_tested_model_of_a_split_in_time():
    train_on(customers(300), "--split-time", "joined", "--no-refit")
    assert peoplecli.info("m").rows == 240
    flags = ["--data", "m.csv", "--target", "churn", "--folds", 2, "--no-refit"]
    refused("train", "m", *flags, saying="none to save", status=2)


def test_a_model_of_an_earlier_release_did_not_choose_no_refit(home):
    assert "refit" not in peoplecli.info("churn").command


def test_a_time_limit_that_is_missed_gets_a_warning():
    assert "past its limit of 0.01 s" in train_on(customers(200), "--time-limit", 0.01).err
    assert "past its limit" not in train_on(customers(200), "--time-limit", 1_000).err


def test_a_forecast_with_no_other_column_trains_no_network():
    days = np.datetime64("2023-01-01") + np.arange(60)
    frame = pl.DataFrame({"day": days, "y": 10.5 + np.arange(60) % 7})
    model = peoplecli.train("m", frame, "y", split_time="day", ahead=7)
    assert not [name for name in model.weights if name.startswith(("network.", "link."))]
    assert (model.run.epochs, model.run.members) == (0, {})
    next_week = pl.DataFrame({"day": days[-7:] + 7})
    forecast = peoplecli.predict("m", next_week).values
    assert forecast == pytest.approx(frame["y"][-7:].to_numpy(), abs=0.1)
