import numpy as np
import polars as pl
import pytest

from peoplecli.learning.encoders.text import Cells, TextEncoder
from peoplecli.schema.text import MOST_CHARACTERS, is_text
from tests.learning.learnt import Learnt

RANDOM = np.random.default_rng(0)
FILLER = ["the", "room", "was", "and", "staff", "very", "bed", "view", "food", "stay", "price"]
RANKS = ["Senior", "Junior", "Chief", "Acting", "Deputy", "Lead", "Trainee", "Area", "Night"]


def sentences(n_rows, length):
    return [" ".join(RANDOM.choice(FILLER, length)) for _ in range(n_rows)]


def nonsense(length):
    return "".join(RANDOM.choice(list("bcdfghjklmnpqrstvwxz"), length))


def words_of(cell):
    encoder = TextEncoder(1)
    encoder.fit([Cells.of(np.array(["éa ç"] * 3, dtype=object))])
    return [key for key in encoder.word_keys(encoder.characters([cell]))[0].tolist() if key]


def test_words_ignore_case_spacing_and_punctuation():
    assert words_of("  Été,\tCHAUD!") == words_of("été chaud")
    assert len(words_of("one two three")) == 3 + 2
    assert words_of("ab") != words_of("ba")


def test_only_the_start_of_a_long_cell_is_read():
    start = "x " * (MOST_CHARACTERS // 2)
    assert words_of(start + "more") == words_of(start) != words_of(start[:-2] + "y")


def test_the_order_of_two_words_is_learnt_late_in_a_text():
    good = RANDOM.random(400) < 0.5
    texts = [
        f"{start} {'not bad just good' if liked else 'not good just bad'}"
        for start, liked in zip(sentences(400, 50), good, strict=True)
    ]
    assert Learnt(pl.DataFrame({"review": texts, "y": good}), epochs=6).loss < 0.2


def test_parts_of_unseen_words_are_learnt():
    plural = RANDOM.random(600) < 0.5
    texts = [f"the {nonsense(5)}{'ies' if many else 'um'} {nonsense(4)}" for many in plural]
    assert Learnt(pl.DataFrame({"title": texts, "y": plural}), epochs=6).loss < 0.1


def test_repeating_a_word_does_not_run_past_the_training_range():
    grand = RANDOM.random(300) < 0.5
    texts = [
        f"{s} {'pool' if g else 'shed'}" for s, g in zip(sentences(300, 6), grand, strict=True)
    ]
    model = Learnt(pl.DataFrame({"note": texts, "y": grand + RANDOM.normal(0, 0.1, 300)}), epochs=9)
    rows = model.test.rows[np.arange(2)]
    rows.texts[0] = "pool " * 400, "shed " * 400
    assert model.engine.outputs(rows)[:, 0] == pytest.approx([1, 0], abs=0.5)


def test_a_word_of_two_rows_stays_out_of_the_weights():
    texts = ["secret secret secret"] * 2 + ["public"] * 3 + sentences(95, 6)
    model = Learnt(pl.DataFrame({"note": texts, "y": RANDOM.random(100) < 0.5}), 90, epochs=1)
    text, words = model.engine.pipeline.encoder.text, model.engine.pipeline.stack.terms[0]
    characters = text.characters(["secret", "public", texts[0]])
    assert words.vocabulary(text.word_keys(characters)).any(1).tolist() == [False, True, False]
    assert text.identify(0, characters).bool().tolist() == [False, True, False]
    assert "secret" not in model.schema.texts[0].vocabulary


def test_words_of_noise_are_not_memorised():
    texts = [" ".join(f"word{n}" for n in RANDOM.integers(400, size=8)) for _ in range(800)]
    model = Learnt(pl.DataFrame({"note": texts, "y": RANDOM.random(800) < 0.5}), epochs=10)
    assert model.validation_loss > 0.65
    assert model.loss < 0.72


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (sentences(40, 7), True),
        ([f"{RANDOM.choice(RANKS)} {FILLER[n % 11]} {RANKS[n % 7]}" for n in range(900)], True),
        (["".join(RANDOM.choice(list("東京の天気は晴れです"), 9)) for _ in range(99)], True),
        (["Married civ spouse", "Never married", "Some other state"] * 99 + ["Odd one"], False),
        ([f"{nonsense(5)}.{nonsense(6)}@example.org" for _ in range(300)], False),
        ([f"SW{n % 20}A {n}AB" for n in range(300)], False),
        ([f"Customer {n}" for n in range(300)], False),
    ],
)
def test_what_counts_as_text(values, expected):
    assert is_text(pl.Series(values)) == expected
