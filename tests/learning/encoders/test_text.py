import numpy as np
import polars as pl
import pytest

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Cells
from peoplecli.learning.encoders.text import TextEncoder
from peoplecli.schema.schema import Schema
from peoplecli.schema.text import MOST_CHARACTERS, is_text
from peoplecli.tasks import Regression
from tests.learning.learnt import Learnt

FILLER = ["the", "room", "was", "and", "staff", "very", "bed", "view", "food", "stay", "price"]
RANKS = ["Senior", "Junior", "Chief", "Acting", "Deputy", "Lead", "Trainee", "Area", "Night"]


@pytest.fixture
def random():
    return np.random.default_rng(0)


def sentences(random, n_rows, length):
    return [" ".join(random.choice(FILLER, length)) for _ in range(n_rows)]


def nonsense(random, length):
    return "".join(random.choice(list("bcdfghjklmnpqrstvwxz"), length))


def words_of(cell):
    encoder = TextEncoder(Schema([], Regression("y")), Architecture(network="linear"))
    encoder._fit_alphabet([Cells.of(np.array(["éa ç"] * 3, dtype=object))])
    return [key for key in encoder.word_keys(encoder.characters([cell]))[0].tolist() if key]


def test_words_ignore_case_spacing_and_punctuation():
    assert words_of("  Été,\tCHAUD!") == words_of("été chaud")
    assert len(words_of("one two three")) == 3 + 2
    assert words_of("ab") != words_of("ba")


def test_only_the_start_of_a_long_cell_is_read():
    start = "x " * (MOST_CHARACTERS // 2)
    assert words_of(start + "more") == words_of(start) != words_of(start[:-2] + "y")


def test_the_order_of_two_words_is_learnt_late_in_a_text(random):
    good = random.random(400) < 0.5
    texts = [
        f"{start} {'not bad just good' if liked else 'not good just bad'}"
        for start, liked in zip(sentences(random, 400, 50), good, strict=True)
    ]
    assert Learnt(pl.DataFrame({"review": texts, "y": good}), epochs=6).loss < 0.2


def test_parts_of_unseen_words_are_learnt(random):
    plural = random.random(600) < 0.5
    texts = [
        f"the {nonsense(random, 5)}{'ies' if many else 'um'} {nonsense(random, 4)}"
        for many in plural
    ]
    assert Learnt(pl.DataFrame({"title": texts, "y": plural}), epochs=6).loss < 0.1


def test_repeating_a_word_does_not_run_past_the_training_range(random):
    grand = random.random(300) < 0.5
    texts = [
        f"{s} {'pool' if g else 'shed'}"
        for s, g in zip(sentences(random, 300, 6), grand, strict=True)
    ]
    model = Learnt(pl.DataFrame({"note": texts, "y": grand + random.normal(0, 0.1, 300)}), epochs=9)
    rows = model.test.rows[np.arange(2)]
    rows.texts[0] = "pool " * 400, "shed " * 400
    assert model.engine.outputs(rows)[:, 0] == pytest.approx([1, 0], abs=0.5)


@pytest.mark.slow
def test_few_texts_of_many_classes_are_learnt_from_parts_of_words(random):
    stems = [nonsense(random, 5) for _ in range(60)]
    classes = np.arange(960) % 60
    texts = [
        f"{start} {stems[at]}{nonsense(random, 2)}"
        for start, at in zip(sentences(random, 960, 4), classes, strict=True)
    ]
    model = Learnt(pl.DataFrame({"request": texts, "y": [stems[at] for at in classes]}))
    assert list(model.run.members) == ["network", "ridge"]
    assert model.loss < 0.15


def test_a_word_of_two_rows_stays_out_of_the_weights(random):
    texts = ["secret secret secret"] * 2 + ["public"] * 3 + sentences(random, 95, 6)
    model = Learnt(pl.DataFrame({"note": texts, "y": random.random(100) < 0.5}), 90, epochs=1)
    text, words = model.engine.pipeline.encoder.text, model.engine.pipeline.stages.ridge.terms[0]
    characters = text.characters(["secret", "public", texts[0]])
    assert words.vocabulary(text.word_keys(characters)).any(1).tolist() == [False, True, False]
    assert text.lookups[0](text.cell_keys(characters)).bool().tolist() == [False, True, False]


def test_words_of_noise_are_not_memorised(random):
    texts = [" ".join(f"word{n}" for n in random.integers(400, size=8)) for _ in range(800)]
    model = Learnt(pl.DataFrame({"note": texts, "y": random.random(800) < 0.5}), epochs=10)
    assert model.validation_loss > 0.65
    assert model.loss < 0.72


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (lambda random: sentences(random, 40, 7), True),
        (
            lambda random: [
                f"{random.choice(RANKS)} {FILLER[n % 11]} {RANKS[n % 7]}" for n in range(900)
            ],
            True,
        ),
        (
            lambda random: [
                "".join(random.choice(list("東京の天気は晴れです"), 9)) for _ in range(99)
            ],
            True,
        ),
        (
            lambda random: (
                ["Married civ spouse", "Never married", "Some other state"] * 99 + ["Odd one"]
            ),
            False,
        ),
        (
            lambda random: [
                f"{nonsense(random, 5)}.{nonsense(random, 6)}@example.org" for _ in range(300)
            ],
            False,
        ),
        (lambda random: [f"SW{n % 20}A {n}AB" for n in range(300)], False),
        (lambda random: [f"Customer {n}" for n in range(300)], False),
    ],
)
def test_what_counts_as_text(values, expected, random):
    assert is_text(pl.Series(values(random))) == expected
