"""Replacing, promoting and deciding lose no training, whenever they stop."""

import errno
import itertools
import os
import re
import shutil
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

import peoplecli
from peoplecli.model.file import (
    check_replaceable,
    open_model,
    save_decision,
    save_export,
    save_training,
    with_fingerprint,
)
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
    assert new.card.fingerprint == with_fingerprint(old).card.fingerprint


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
    assert "people export live" in ok("promote", "politics", "live").err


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


def state(home=Path()):
    """Every visible file's content, once a model has been opened there."""
    peoplecli.load("live", home=home)
    paths = [*home.glob("models/[!.]*"), *home.glob("exports/[!.]*")]
    return {path.relative_to(home): path.read_bytes() for path in paths}


@pytest.fixture(params=["a new training", "churn", "live@previous"])
def replacement(request, home, monkeypatch):
    """A function that replaces the model `live` of a home, always with the same bytes."""
    peoplecli.promote("gender", "live")
    peoplecli.promote("politics", "live")
    if request.param != "a new training":
        return lambda home: peoplecli.promote(request.param, "live", home=home)
    now = datetime.now(UTC)
    monkeypatch.setattr("peoplecli.model.file.datetime", SimpleNamespace(now=lambda zone: now))
    model = peoplecli.load("churn")
    return lambda home: save_training(model, home / "models/live.safetensors")


def copy_of(home, name):
    for folder in ("models", "exports"):
        shutil.copytree(home / folder, home / name / folder)
    return home / name


@contextmanager
def before_each_step(action):
    """Calls `action` before each write to the disk, rename and removal."""

    def preceded(step):
        def run(*arguments, **options):
            action()
            return step(*arguments, **options)

        return run

    with pytest.MonkeyPatch.context() as patch:
        for step in ("fsync", "replace", "unlink"):
            patch.setattr(os, step, preceded(getattr(os, step)))
        yield


def test_after_a_kill_at_any_step_the_files_are_all_old_or_all_new(home, replacement):
    """A copy of the folders, taken before a step, is what a kill there would leave."""
    before, kills = state(), []
    with before_each_step(lambda: kills.append(copy_of(home, f"killed{len(kills)}"))):
        replacement(home)
    after = state()
    undone = [folder for folder in kills if state(folder) == before]
    assert undone == kills[: len(undone)]
    assert len(undone) > 10
    for folder in undone:
        replacement(folder)
        assert not [*folder.glob("*/.*.old"), *folder.glob("*/.*.new")]
    assert all(state(folder) == after != before for folder in kills)


def test_a_kill_while_a_kill_is_undone_loses_nothing(home, replacement):
    before, kills, again = state(), [], []
    with before_each_step(lambda: kills.append(copy_of(home, f"killed{len(kills)}"))):
        replacement(home)
    last = [folder for folder in kills if any(folder.glob("models/.*.journal"))][-1]
    with before_each_step(lambda: again.append(copy_of(last, f"again{len(again)}"))):
        state(last)
    assert len(again) > 3
    assert all(state(folder) == before for folder in again)


@pytest.mark.parametrize("stays_full", [False, True])
def test_after_a_failure_of_any_step_nothing_has_changed(home, replacement, stays_full):
    before = state()
    replacement(done := copy_of(home, "done"))
    for failing in itertools.count():
        folder, steps = copy_of(home, f"failed{failing}"), itertools.count()

        def full_disk(failing=failing, steps=steps):
            if (step := next(steps)) == failing or (stays_full and step > failing):
                raise OSError(errno.ENOSPC, "No space left on device")

        try:
            with before_each_step(full_disk):
                replacement(folder)
        except peoplecli.PeopleError as error:
            message = str(error)
        else:
            break
        assert "No space" in message
        assert state(folder) == before
        replacement(folder)
        assert state(folder) == state(done)
    assert failing > 10
    assert state(folder) == state(done)


def test_a_file_that_windows_holds_open_stops_the_whole_replacement(home, monkeypatch):
    peoplecli.promote("gender", "live")
    before, rename = state(), os.replace

    def as_on_windows(source, target):
        if Path(target).name == "live.onnx":
            error = PermissionError(errno.EACCES, "Access is denied")
            error.winerror = 5
            raise error
        rename(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    refused("promote", "politics", "live", saying=["live.onnx", "Close it", "unchanged"])
    assert state() == before


def test_a_training_that_is_repeated_keeps_the_previous_model(home):
    first, again = fingerprint("gender"), peoplecli.load("churn")
    for seconds in (1, 2):
        run = replace(again.run, warnings=[f"It took {seconds} s."])
        save_training(replace(again, run=run), Path("models/gender.safetensors"))
    assert fingerprint("gender@previous") == first
    assert peoplecli.info("gender@previous").export == "current"
    assert peoplecli.load("gender").warnings == ["It took 2 s."]


def test_a_model_of_a_newer_format_is_not_replaced(home):
    peoplecli.promote("gender", "live")
    peoplecli.promote("politics", "live")
    path = Path("models/live.safetensors")
    newer = re.sub(rb'(format_version\\": )\d', rb"\g<1>9", path.read_bytes())
    path.write_bytes(newer)
    refused("promote", "churn", "live", saying=["version 9", "not replaced"])
    result = refused(
        "train", "live", "--data", "customers.csv", "--target", "churn", saying="not replaced"
    )
    assert result.err.count("\n") == 1  # Before any row is read.
    assert path.read_bytes() == newer


def test_an_export_that_was_overtaken_by_a_promotion_is_not_written(home):
    old = peoplecli.load("churn")
    content = old.export_path.read_bytes()
    peoplecli.promote("gender", "churn")
    with pytest.raises(peoplecli.ModelError, match="changed while it was exported"):
        save_export(old, old.export_path.absolute(), content)
    assert peoplecli.info("churn").export == "current"


def test_a_private_model_stays_private_and_a_link_stays_a_link(home):
    Path("models/churn.safetensors").chmod(0o600)
    Path("exports/churn.onnx").rename("served.onnx")
    Path("exports/churn.onnx").symlink_to("../served.onnx")
    peoplecli.promote("gender", "churn")
    assert {path.stat().st_mode & 0o777 for path in Path("models").glob("churn*")} == {0o600}
    assert peoplecli.info("served.onnx").fingerprint == fingerprint("gender")


@contextmanager
def as_user(number):
    os.setegid(4_000)
    os.seteuid(number)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root can be two users")
def test_two_users_share_a_folder_that_their_group_may_write(trained):
    models = [peoplecli.load(name, home=trained) for name in ("gender", "politics", "churn")]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(trained, folder, dirs_exist_ok=True)
        Path(folder).chmod(0o755)
        path = Path(folder, "models/churn.safetensors")
        path.with_name(".people.lock").chmod(0o644)
        with as_user(4_001), pytest.raises(peoplecli.PeopleError, match="may not be written"):
            check_replaceable(path)
        os.chown(path.parent, 0, 4_000)
        path.parent.chmod(0o775)
        for user, model in zip((4_001, 4_002), models, strict=False):
            with as_user(user):
                check_replaceable(path)
                save_training(model, path)
        assert peoplecli.load("churn@previous", home=folder).target == models[0].target
        assert path.with_name(".people.lock").stat().st_uid == 4_001


@pytest.mark.parametrize(
    "write",
    [
        lambda model: save_training(model, Path("models/new.safetensors")),
        lambda model: peoplecli.promote(model, "new"),
        lambda model: save_export(model, model.export_path, b"new"),
    ],
    ids=["train", "promote", "export"],
)
def test_every_writer_waits_for_the_lock(home, write):
    model = peoplecli.load("churn")
    with locked(model.path):
        (thread := threading.Thread(target=write, args=[model])).start()
        thread.join(0.5)
        assert thread.is_alive()
    thread.join()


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
