"""Replacing, promoting and deciding lose no training, whenever they stop."""

import os
import shutil
import threading
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

import peoplecli
from peoplecli.model.file import open_model, save_decision, save_training
from peoplecli.model.previous import locked
from tests.support import ROOT, customers, ok, refused, train_on


def fingerprint(name):
    return peoplecli.load(name).card.fingerprint


def test_retraining_keeps_the_model_before_and_a_decision_does_not():
    train_on(customers(100))
    first = fingerprint("m")
    refused("eval", "m@previous", saying="no previous one")
    train_on(customers(100), "--seed", 1)
    ok("decide", "m", "--threshold", 0.3)
    assert fingerprint("m@previous") == first != fingerprint("m")
    assert ok("eval", "m@previous", "--json").json[0]["name"] == "m@previous"
    assert [each["name"] for each in ok("info", "--json").json] == ["m"]
    arguments = ["--data", "m.csv", "--target", "churn"]
    refused("train", "m@previous", *arguments, saying="without @previous", status=2)


def test_the_time_of_training_is_stored_outside_the_fingerprint(home):
    old = replace(peoplecli.load("gender"), trained="2001-01-01T00:00:00Z")
    save_training(old, home / "models" / "new.safetensors")
    new = peoplecli.load("new")
    assert 0 <= (datetime.now(UTC) - datetime.fromisoformat(new.trained)).total_seconds() < 600
    assert new.card.fingerprint == old.card.fingerprint


def test_promoting_and_rolling_back_carry_the_exports(home):
    gender, politics = fingerprint("gender"), fingerprint("politics")
    ok("promote", "gender", "live")
    for _ in range(2):  # Saying it twice must not displace the previous model.
        assert "people promote live@previous live" in ok("promote", "politics", "live").out
    assert (fingerprint("live"), fingerprint("live@previous")) == (politics, gender)
    ok("promote", "live@previous", "live")
    assert (fingerprint("live"), fingerprint("live@previous")) == (gender, politics)
    assert [peoplecli.info(name).export for name in ("live", "live@previous")] == ["current"] * 2
    assert peoplecli.load("live").trained == peoplecli.load("gender").trained
    refused("promote", "live", "live", saying="already", status=2)
    refused("promote", "gender", "live@previous", saying="without @previous", status=2)
    refused("promote", "gender", "../live", saying="not a model name")
    Path("exports/politics.onnx").unlink()
    assert "people export onnx live" in ok("promote", "politics", "live").err


def test_a_file_of_an_older_format_is_promoted_as_it_is():
    source = ROOT / "tests" / "fixtures" / "format1" / "models" / "gender.safetensors"
    assert peoplecli.promote(source, "live").path.read_bytes() == source.read_bytes()
    assert peoplecli.info("live").export == "current"


def test_a_damaged_model_does_not_displace_the_previous_one(home):
    peoplecli.promote("gender", "churn")
    kept = fingerprint("churn@previous")
    Path("models/churn.safetensors").write_bytes(b"")
    peoplecli.promote("politics", "churn")
    assert fingerprint("churn@previous") == kept


@pytest.mark.parametrize("source", ["a new training", "churn", "live@previous"])
def test_a_kill_at_any_step_leaves_the_state_before_or_the_state_after(home, source, monkeypatch):
    """A copy of the folders, taken at a rename or a removal, is what a kill there would leave."""
    peoplecli.promote("gender", "live")
    peoplecli.promote("politics", "live")
    before = (fingerprint("live"), fingerprint("live@previous"))
    model = peoplecli.load(source if source == "live@previous" else "churn")
    kills = []

    def after_copying(step):
        def run(*arguments, **options):
            kills.append(home / f"killed{len(kills)}")
            for folder in ("models", "exports"):
                shutil.copytree(folder, kills[-1] / folder)
            return step(*arguments, **options)

        return run

    with monkeypatch.context() as patch:
        for step in ("replace", "unlink"):
            patch.setattr(os, step, after_copying(getattr(os, step)))
        if source == "a new training":
            save_training(model, Path("models/live.safetensors"))
        else:
            peoplecli.promote(source, "live")
    states = []
    for folder in [*kills, home]:
        predictors = [peoplecli.Predictor(name, home=folder) for name in ("live", "live@previous")]
        states.append(tuple(each.card.fingerprint for each in predictors))
        for each in predictors:
            if peoplecli.info(each.model).export == "current":
                assert each.engine.export.card.fingerprint == each.card.fingerprint
    assert list(dict.fromkeys(states)) == [before, (model.card.fingerprint, before[0])]


def test_a_replacement_that_fails_changes_neither_model(home, monkeypatch):
    peoplecli.promote("gender", "churn")
    before = {path: path.read_bytes() for path in Path("models").iterdir()}
    rename = os.replace

    def full_disk(source, target):
        if Path(target).name == "churn.safetensors":
            raise OSError(28, "No space left on device")
        rename(source, target)

    monkeypatch.setattr(os, "replace", full_disk)
    refused("promote", "politics", "churn", saying="No space")
    assert {path: path.read_bytes() for path in Path("models").iterdir()} == before


def test_nothing_is_written_over_a_training_that_was_not_read(home):
    old = peoplecli.load("churn")
    peoplecli.promote("gender", "churn")
    with pytest.raises(peoplecli.ModelError, match="replaced or removed after it was read"):
        peoplecli.decide(old, threshold=0.3)
    with pytest.raises(peoplecli.ModelError, match="another training"):
        peoplecli.export_onnx(old)
    assert peoplecli.info("churn@previous").export == peoplecli.info("churn").export == "current"
    assert fingerprint("churn") == fingerprint("gender")


def test_a_decision_waits_for_a_writer_and_then_sees_its_work(home):
    old, refusals = open_model("churn", None), []

    def decide():
        try:
            save_decision(old)
        except peoplecli.ModelError as error:
            refusals.append(error)

    with locked(old.path):
        (thread := threading.Thread(target=decide)).start()
        thread.join(0.3)
        shutil.copy("models/gender.safetensors", old.path)
    thread.join()
    assert len(refusals) == 1
    assert fingerprint("churn") == fingerprint("gender")
