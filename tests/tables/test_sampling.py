"""Samples that are drawn while a table is read."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.events import silent
from peoplecli.tables import sampling
from peoplecli.tables.reader import open_table
from peoplecli.tables.sampling import Sample
from tests.support import customers, ok, refused, save, train_on

pytestmark = pytest.mark.slow

NUMBERED = pl.DataFrame({"n": range(20_000)}).with_columns(who=pl.format("c{}", pl.col("n") % 997))


def drawn(source, sample, block_bytes=1 << 22):
    with open_table(source, peoplecli.ReadOptions(), ["n"], block_bytes=block_bytes) as table:
        block = sample.of(table, silent).read_all([0], silent, strict=sample.strict)
    return block.cells[0].cast(pl.Int64).to_numpy(), block


def test_a_sample_is_even_and_depends_on_the_seed_alone():
    NUMBERED.write_parquet("t.parquet")
    parts = [save("a.csv", NUMBERED[:7_000]), save("b.csv", NUMBERED[7_000:])]
    rows, block = drawn(save("t.csv", NUMBERED), Sample(2_000), 4_096)
    assert len(rows) == 2_000
    assert (np.diff(rows) > 0).all()
    assert (block.lines == rows + 2).all()
    assert np.bincount(rows // 5_000) == pytest.approx([500] * 4, abs=70)
    for source in ("t.csv", "t.parquet", NUMBERED, parts):
        assert (drawn(source, Sample(2_000))[0] == rows).all()
    assert len(np.intersect1d(drawn("t.csv", Sample(2_000, seed=1))[0], rows)) < 300


def test_saved_models_rely_on_the_ranks_never_changing():
    assert drawn(NUMBERED, Sample(4))[0].tolist() == [1347, 1922, 2226, 3705]
    assert drawn(NUMBERED, Sample(4, keys=["who"]))[0][0] == 857


def test_groups_stay_whole_however_they_are_spelt_and_a_row_with_none_is_alone():
    n, who = pl.col("n"), pl.col("who")
    frame = NUMBERED.with_columns(
        who=pl.when(n % 997 >= 500)
        .then(None)
        .when(n > 9_000)
        .then(who.str.to_uppercase())
        .otherwise(who)
    )
    rows = drawn(save("t.csv", frame), Sample(2_000, keys=["who"]), 4_096)[0]
    counts = np.bincount(rows % 997, minlength=997)
    assert 2_000 <= len(rows) <= 2_021
    assert set(counts[:500]) == {0, 20, 21}
    assert 0 < counts[500:].max() < 15


def test_the_rows_held_never_far_outnumber_the_sample(monkeypatch):
    held, thin_out = [], sampling._thin_out

    def counting(blocks, size):
        held.append(sum(len(ranks) for _, ranks in blocks))
        return thin_out(blocks, size)

    monkeypatch.setattr(sampling, "_thin_out", counting)
    drawn(save("t.csv", pl.concat([NUMBERED] * 10)), Sample(20_000), 4_096)
    assert max(held) < 30_000


def test_a_ragged_row_is_found_though_it_is_not_drawn():
    save("t.csv", NUMBERED.write_csv().replace("\n15000,", "\n15000,x,"))
    with pytest.raises(peoplecli.DataError, match="line 15002: found 3 fields"):
        drawn("t.csv", Sample(10), 4_096)
    assert [f.line for f in drawn("t.csv", Sample(10, strict=False), 4_096)[1].faults] == [15_002]


@pytest.mark.parametrize("flags", [[], ["--split-group", "joined"], ["--test", "test.csv"]])
def test_a_sampled_model_finds_its_rows_again(flags):
    frame = customers(2_000).with_columns(
        pl.when(pl.col("age") != 30).then("churn"),
        age=pl.col("age").cast(pl.String).replace("31", "3l"),
    )
    save("test.csv", customers(500, 1))
    said = train_on(frame, "--sample", 300, "--on-error", "skip", *flags).err
    assert re.search(r"Sampled 30\d of the 2,000 rows of m.csv", said)
    facts = peoplecli.info("m")
    assert (facts.sample, facts.sampled_from) == (300, 2_000)
    assert facts.rows <= 300 >= facts.test_rows

    ok("eval", "m", "--split", "test", "--errors", "worst.csv")
    worst = pl.read_csv("worst.csv")
    rows = (customers(500, 1) if "--test" in flags else frame)[worst["line"] - 2]
    assert len(worst) == facts.test_rows
    assert worst["spend"].to_list() == rows["spend"].to_list()
    fresh = peoplecli.evaluate("m", rows, segments=False)
    assert worst["loss"].mean() == pytest.approx(fresh.log_loss, abs=1e-4)
    assert peoplecli.evaluate("m", split="train", segments=False).rows == facts.rows


def test_a_table_that_does_not_fit_is_sampled_and_says_how_to_repeat_that(monkeypatch):
    train_on(customers(1_000), name="whole")
    assert peoplecli.info("whole").sample is None
    monkeypatch.setattr(sampling, "allowed_memory", lambda: 10**8)
    monkeypatch.setattr(sampling, "_MIN_BUDGET_BYTES", 300_000)
    (size,) = re.findall(r"--sample (\d+) repeats this", train_on(customers(1_000)).err)
    assert f"--sample {size}" in peoplecli.info("m").command
    assert "To fit in 0.1 GB" in ok("eval", "m", "--data", save("t.csv", customers(1_000, 1))).err
    monkeypatch.setattr(sampling, "allowed_memory", lambda: 10**11)
    train_on(customers(1_000), "--sample", size, name="again")
    assert peoplecli.info("again").fingerprint == peoplecli.info("m").fingerprint


def test_the_sample_shrinks_when_later_rows_are_longer(monkeypatch):
    monkeypatch.setattr(sampling, "allowed_memory", lambda: 10**8)
    monkeypatch.setattr(sampling, "_MIN_BUDGET_BYTES", 2_000_000)
    path = save(
        "t.csv", "n\n" + "".join(f"{n}\n" for n in range(4_000)) + ("0" * 500 + "\n") * 4_000
    )
    sample = Sample(None)
    block = drawn(path, sample, 4_096)[1]
    assert len(block.lines) == sample.size == 1_300
    assert (drawn(path, Sample(1_300))[1].lines == block.lines).all()


def test_the_other_commands_take_a_sample():
    train_on(customers(400), "--sample", 300)
    new = ["--data", save("new.csv", customers(300, 1))]
    folds = ["--network", "linear", "--loss", "mse", "--loss", "cross-entropy", "--folds", 2]
    for rows in ([], new):
        assert ok("eval", "m", *rows, "--sample", 50, "--json").json[0]["rows"] == 50
        assert sum(peoplecli.effects("m", "city", data=rows[1:], sample=50)["city"].rows) == 50
        compared = ok("compare", "m", *rows, *folds, "--repeats", 1, "--sample", 50, "--json")
        assert compared.json["rows"] == 50
    assert ok("compare", "m", "m", *new, "--sample", 50, "--json").json["rows"] == 50
    refused("eval", "m", "--sample", 0, saying="--sample must be a whole number", status=2)


def test_the_report_of_a_sampled_model_takes_a_sample():
    train_on(customers(400), "--sample", 300)
    ok("report", "m", "--sample", 50)
    page = Path("m.html").read_text()
    assert "sampled from its 400" in page
    assert "50 held-out rows" in page


@pytest.mark.parametrize("source", ["t.csv", "t.jsonl", "-"])
def test_inspect_counts_every_row_and_finds_every_bad_cell(source):
    row = pl.int_range(pl.len())
    frame = customers(5_000).with_columns(
        spend=pl.when(row % 1_000 == 7).then(pl.lit("4O")).otherwise(pl.col("spend").cast(str)),
        joined=pl.when(row == 4_321).then(pl.lit("2021-02-30")).otherwise("joined"),
    )
    frame.write_ndjson("t.jsonl")
    text = save("t.csv", frame.write_csv() + "too,short\n").read_bytes()
    whole, part = (
        ok("inspect", source, "--json", *flags, stdin=text).json for flags in ([], ["--sample", 99])
    )
    assert (whole["sample"], part["sample"], part["rows"]) == (None, 99, 5_000)
    bad = [each for each in part["findings"] if each["kind"] == "bad_cells"]
    assert bad == [each for each in whole["findings"] if each["kind"] == "bad_cells"]
    assert [(each["column"], each["rows"]) for each in bad][-2:] == [("spend", 5), ("joined", 1)]


def test_a_series_stays_whole_with_or_without_a_key():
    days = (np.datetime64("2020-01-01") + np.arange(120)).astype(str)
    one = pl.DataFrame({"day": days, "y": 50.5 + np.arange(120) % 7 + np.arange(120) / 9})
    flags = ["--split-time", "day", "--ahead", 7, "--sample"]
    assert "Next: people forecast m" in train_on(one, *flags, 40, target="y").out
    assert peoplecli.info("m").rows == 120
    shops = pl.concat([one.with_columns(shop=pl.lit(name)) for name in "abcdefgh"])
    train_on(shops, "--series", "shop", *flags, 300, target="y", name="n")
    assert peoplecli.info("n").rows == 3 * 120
    assert len(peoplecli.forecast("n")) == 3 * 7
