"""Each front end words a message's options for itself."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from peoplecli import DataError, Note, RecordError
from peoplecli.events import Reporter
from peoplecli.messages import option, quoted, with_hint, worded, wording_for


@pytest.mark.parametrize(
    ("mark", "flag", "argument"),
    [
        (option("split_time"), "--split-time", "split_time"),
        (option("holdout", 0), "--holdout 0", "holdout=0"),
        (option("ignore", "--a\0>"), r'--ignore "--a\x00>"', r'ignore="--a\x00>"'),
        (option("unique", True), "--unique", "unique=True"),
        (option("escape", False), "--no-escape", "escape=False"),
        (option("task", choice="regression"), "--task regression", 'task="regression"'),
        (option("output", metavar="DIR/"), "-o DIR/", "output=DIR/"),
        (option("decimal", ","), '--decimal ","', 'ReadOptions(decimal=",")'),
        (option("sheet"), "--sheet", "ReadOptions(sheet=...)"),
    ],
)
def test_an_option_is_a_flag_or_an_argument(mark, flag, argument):
    stored = json.loads(json.dumps(f"Give {mark}."))
    assert worded(stored, "command line") == f"Give {flag}."
    assert worded(stored) == f"Give {argument}."


def test_an_error_keeps_its_parts_between_processes():
    error = pickle.loads(pickle.dumps(DataError("No rows.", hint=f"Give {option('holdout', 0)}.")))
    assert (error.cause, error.hint) == ("No rows.", "Give holdout=0.")
    assert str(error) == "No rows. Give holdout=0."
    assert error.args == ("No rows. Give --holdout 0.",)
    cause = with_hint("Not a number.", f"Give {option('missing')}.")
    error = pickle.loads(pickle.dumps(RecordError(f"Record 1: {cause}", 0, "age", cause)))
    with wording_for("http"):
        assert (str(error), error.cause) == ("Record 1: Not a number.", "Not a number.")


def test_a_client_gets_only_the_hints_that_it_can_follow():
    assert worded(with_hint("No.", f"Lower {option('coverage')}."), "http") == "No. Lower coverage."
    assert worded(with_hint("No.", "Correct it."), "http") == "No. Correct it."
    assert worded(with_hint("No.", f"Give {option('holdout', 0.2)}."), "http") == "No."


def test_users_text_cannot_make_a_mark():
    cell = quoted(with_hint("a", option("seed")))
    assert worded(cell, "http") == worded(cell) == cell


def test_a_note_from_another_thread_is_worded_for_the_caller():
    with wording_for("command line"):
        reporter = Reporter(lambda event: None)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(reporter, Note("Copies.", True, hint=f"Give {option('unique', True)}."))
    assert reporter.warnings == ["Copies. Give --unique."]
