import json
import unicodedata

import numpy as np
import polars as pl
import pytest

from peoplecli.model.stored import from_json, to_json
from peoplecli.schema.text import TextColumn
from tests.schema.fitting import fitted
from tests.support import save

TAGS = ["Ash", "Birch", "Cedar", "Elm", "Fir", "Hazel", "Iris", "Jade", "Kelp", "Oak", "Opal"]


def lists(separator):
    random = np.random.default_rng(0)
    return [separator.join(random.choice(TAGS, random.integers(1, 5), False)) for _ in range(90)]


@pytest.mark.parametrize("form", [*(f":{mark}:" for mark in "|;,/+"), "<:><:>", "#:#:", "[:][:]"])
def test_tags_are_learnt_as_words(form):
    start, separator, end = form.split(":")
    summary = fitted({"x": [start + tags + end for tags in lists(separator)]}).summary()
    assert (summary.kind, summary.detail) == ("text", "11 words")


@pytest.mark.parametrize("form", ["[{}, {}, {}]", "[{} {} {}]", "{};{};{}", "{} {} {}"])
def test_lists_of_numbers_are_left_out_as_such(form):
    cells = [form.format(*row) for row in np.random.default_rng(0).normal(size=(90, 3)).round(1)]
    assert "lists of numbers" in fitted({"x": cells, "z": lists("|")}).summary().detail


def test_paths_are_not_tags():
    paths = [f"images/{tag}/{row}.png" for row, tag in enumerate(TAGS * 8)]
    assert fitted({"x": paths, "z": lists("|")[:88]}).summary().detail == "identifier"


def test_no_word_is_stored_even_of_an_older_file():
    assert "cedar" not in json.dumps(to_json(fitted({"x": lists(" ")}).schema)).lower()
    older = {"name": "x", "shares": [1, 0], "edges": [], "vocabulary": ["cedar", "oak"]}
    column = from_json(older, TextColumn)
    assert "cedar" not in json.dumps(to_json(column))
    assert column.describe() == "2 words"
    assert column.encode(pl.Series([" Oak "])).tolist() == [" Oak "]


def test_every_reader_gives_one_text():
    found, clean = fitted({"x": lists(" ")}), "좋다 café\nbad"
    for cell in (unicodedata.normalize("NFD", clean), clean.replace("\n", "\r\n"), f" {clean}\t"):
        sources = save("t.csv", f'x\n"{cell}"'), save("t.jsonl", json.dumps({"x": cell}))
        read = [found.read(source)[0] for source in (*sources, pl.DataFrame({"x": [cell]}))]
        assert {rows.texts[0, 0] for rows in (*read, found.records({"x": cell}))} == {clean}
    plain = found.records({"x": " good\r\nbad"}, {"x": "good\nbad\n"})
    assert plain.texts[0].tolist() == ["good\nbad"] * 2
