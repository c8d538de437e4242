import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from msgspec.structs import replace

import peoplecli
from peoplecli.forecasting.totals import is_level
from peoplecli.reporting.provenance import promises
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression
from tests.support import ROOT, customers, loans, ok, refused, save, train_on

CHROMIUM = shutil.which("chromium")
HOSTILE = "<script>document.title='ran'</script>$\\x{\x1b[31m"
# The report forbids scripts, so a page of the test's own holds it in a phone-wide frame.
PROBE = """<iframe src="report.html" style="width: 375px; height: 700px; border: 0"></iframe>
<pre id="found"></pre><script>
onload = () => {
  const page = frames[0].document;
  found.textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    scripts: page.scripts.length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: [...page.images].map(image => [image.naturalWidth, image.alt]),
    requests: frames[0].performance.getEntriesByType("resource").length,
  });
};
</script>"""


@pytest.fixture
def no_export(monkeypatch):
    """Saves building an export, for a test that does not read the section on parity."""
    parity = {"export_state": "absent", "parity": [], "directions": [], "tolerance": ""}
    monkeypatch.setattr("peoplecli.reporting.page._parity_section", lambda model: parity)


@pytest.fixture
def text_only(no_export, monkeypatch):
    """Saves drawing the charts too."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


def in_a_browser(folder):
    (folder / "probe.html").write_text(PROBE)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--allow-file-access-from-files", f"--user-data-dir={folder / 'profile'}", "--dump-dom"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    command = [CHROMIUM, *flags, (folder / "probe.html").as_uri()]
    dom = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=120, check=True
    ).stdout
    return json.loads(unescape(re.search(r'<pre id="found">(.*?)</pre>', dom, re.DOTALL)[1]))


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
@pytest.mark.slow
def test_in_chromium_with_ten_classes_forty_columns_and_hostile_names(tmp_path, no_export):
    frame = customers(500).with_columns(
        *((pl.col("spend") * at % 97).alias(f"measure_{at}") for at in range(1, 37)),
        pl.col("city").replace("Paris", HOSTILE).alias(HOSTILE),
        churn=(pl.col("age") // 6 % 10).cast(pl.String).replace("3", HOSTILE),
    )
    train_on(frame)
    notes = save("notes.txt", f"Owner: {HOSTILE}\n{'long' * 200}")
    ok("report", "m", "-o", "report.html", "--by", HOSTILE, "--by", "age", "--notes", notes)
    page = in_a_browser(tmp_path)
    assert page["title"] == "m: model report"
    assert (page["scripts"], page["overflow"], page["requests"]) == (0, 0, 0)
    assert len(page["images"]) >= 6
    assert "Commonest confusions" in page["text"]
    assert all(width > 0 and len(alt) > 40 for width, alt in page["images"])
    assert "Owner: <script>document.title='ran'</script>" in page["text"]
    assert "\x1b" not in page["text"]


def test_holds_every_section_and_no_local_path(home):
    ok("report", "gender")
    page = Path("gender.html").read_text(encoding="utf-8")
    assert re.findall("<h2>(.*?)</h2>", page) == [
        *(
            "Clearly better than guessing",
            "About this model",
            "Metrics",
            "Confusion matrix",
            "Curves",
        ),
        *("Permutation importance", "Effects", "Results by group"),
        *("Schema", "Export parity", "How to reproduce this model"),
    ]
    sections = re.findall('<section id="(.*?)"', page)
    assert re.findall('<li><a href="#(.*?)"', page) == sections[1:]
    model = peoplecli.load("gender")
    assert model.card.fingerprint in page
    assert f"{model.trained[:10]} {model.trained[11:16]} UTC" in page
    assert f"{ok('eval', 'gender', '--json').json[0]['accuracy']:.1%}" in page
    assert "synthetic" in page
    assert "not for decisions about real people" in page
    assert str(home) not in page
    assert "http" not in page.replace("http-equiv", "")


def test_the_command_reproduces_the_model(text_only):
    train_on(customers(200), "--seed", 3, "--ignore", "city", "--holdout", 0, "--missing", "n a")
    before = peoplecli.load("m").card.fingerprint
    ok("report", "m")
    page = Path("m.html").read_text(encoding="utf-8")
    assert "flatters" in page
    assert "Not tested on rows that it had not seen" in page
    Path("models/m.safetensors").unlink()
    ok(*shlex.split(unescape(re.search("<pre><code>(.*?)</code>", page)[1]))[1:])
    assert peoplecli.load("m").card.fingerprint == before


def test_cannot_overwrite_a_table(home):
    refused("report", "churn", "-o", "customers.csv", saying=".html", status=2)


def page_of(*arguments):
    ok("report", *arguments, "-o", "page.html")
    return unescape(Path("page.html").read_text(encoding="utf-8"))


def test_warnings_that_bear_on_the_figures_are_on_the_page(tmp_path, text_only):
    train_on(customers(200).with_columns(copy="churn"))
    page = page_of("m", "--data", tmp_path / "m.csv")
    assert "holds the model's training rows" in page
    assert '"copy" looks like a leak' in page
    assert str(tmp_path) not in page
    assert "synthetic" not in page


def test_no_word_or_value_of_a_few_rows_is_on_the_page(text_only):
    random, n_rows = np.random.default_rng(0), 400
    words = [a + b for a in "bcdfg" for b in ("an", "el", "it", "ox")]
    frame = customers(n_rows).select("age", "churn")
    is_few = (pl.col("churn") == "stay") & (pl.col("churn").cum_count().over("churn") <= 9)
    frame = frame.with_columns(
        note=pl.Series([" ".join(random.choice(words, 5)) for _ in range(n_rows)])
        + pl.when(is_few).then(pl.lit(" kowalczyk")).otherwise(pl.lit("")),
        agent=pl.when(is_few).then(pl.lit("Nakamura")).otherwise(pl.lit("Web shop")),
    )
    train_on(frame, "--holdout", 0)
    new = frame.with_columns(frame["agent"].scatter([20, 21], ['Jo "Zed" Okafor', "Lindqvist"]))
    assert "Okafor" in ok("eval", "m", "--data", save("new.csv", new)).err
    page = page_of("m", "--data", "new.csv", "--by", "agent")
    assert not re.search("kowalczyk|Nakamura|Lindqvist|Okafor|Zed", page)
    assert all(shown in page for shown in ("Web shop", "(other)", '"agent"', ">ban<"))


def test_a_rare_class_follows_the_stored_rule(text_only):
    train_on(loans(2_000), target="status")
    page = page_of("m")
    assert 'Of 100 rows where "status" is "bad", it finds' in page
    assert 'most likely to be "bad"' in page
    assert '"bad" is likeliest where "debt" is high' in page
    assert '"noise"' not in page.partition("<nav")[0]
    assert " gap " not in page.partition("<main>")[2]
    ok("decide", "m", "--positive", "bad", "--cost", "bad=10")
    page, result = page_of("m", "--by", "debt"), ok("eval", "m", "--by", "debt", "--json").json[0]
    low, high = result["intervals"]["recall"]
    gap = next(each for each in result["gaps"] if each["metric"] == "positive_rate")
    for words in (
        f"{low:.1%} to {high:.1%}",
        f"{100 * gap['difference']:.1f} points",
        "expected cost",
    ):
        assert words in page
    assert 'By "debt", the share flagged' in page.partition("<nav")[0]
    assert f"it finds {100 * result['recall']:.0f}." in page
    assert "people decide m --positive bad --cost bad=10" in page


def test_a_regression_with_text(price):
    page = page_of("price")
    assert "<h3>Actual against predicted</h3>" in page.partition("<nav")[0]
    assert "<h3>Actual against predicted, in ten groups" in page
    assert "Confusion" not in page
    assert re.search(r'Words in blurb.*?scope="row">(\w+)', page, re.DOTALL)[1] == "pool"


def test_a_model_from_a_frame_is_reported_from_its_stored_results():
    model = peoplecli.train("m", customers(200), "churn", network="linear", epochs=8)
    page = peoplecli.report(model).read_text(encoding="utf-8")
    assert f"{peoplecli.evaluate(model).accuracy:.1%}" in page
    assert "cannot be read again" in page
    assert "made-up rows" in page
    assert "one was built and checked for this report" in page


def test_an_old_file_does_not_say_when_it_was_trained():
    shutil.copytree(ROOT / "tests/fixtures/format1", ".", dirs_exist_ok=True)
    assert "<dt>Trained</dt><dd>Unknown" in page_of("churn", "--data", "customers.csv")


def test_a_panel_is_judged_against_its_baselines(no_export):
    random, month = np.random.default_rng(0), np.tile(np.arange(48), 6)
    shop = np.repeat(np.arange(6), 48)
    sales = (shop + 1) * (100 + 30 * np.sin(month * np.pi / 6)) + random.normal(0, 5, len(shop))
    dates = (np.datetime64("2020-01") + month).astype("datetime64[D]").astype(str)
    frame = pl.DataFrame({"shop": [f"shop {at}" for at in shop], "date": dates, "sales": sales})
    train_on(frame, "--series", "shop", "--split-time", "date", target="sales")
    page, result = page_of("m"), ok("eval", "m", "--json").json[0]
    naive = result["baselines"]
    assert "than repeating the same period of the last season" in page
    assert f"the last value has an MAE of {naive['last_value']:.4g}" in page
    assert "training mean" not in page
    assert "commonest" not in page
    assert "<h3>Error by period" in page
    assert "<h3>History and forecast" in page.partition("<nav")[0]
    totals = peoplecli.forecast("m", total_by=["shop"])
    assert f'"sales" to total {totals["prediction"].sum():,.0f} in the' in page
    assert all(f'<th scope="row">{name}</th>' in page for name in ("WAPE", "MASE"))
    assert 0 < result["wape"] < 0.05
    assert result["intervals"]["mase"][0] < result["mase"] < result["intervals"]["mase"][1]
    assert re.search('<h3>shop 5</h3>\\s*<img [^>]*alt="[^>]*the largest series', page)


def test_a_series_that_sums_the_others_is_left_out_of_the_picture(text_only, monkeypatch):
    month = np.arange(36)
    sales = {"a": 100 + month % 12, "b": 200 + month % 5, "c": 50 + month % 7}
    sales["all"] = sum(sales.values())
    dates = (np.datetime64("2020-01") + month).astype("datetime64[D]").astype(str)
    frames = [pl.DataFrame({"shop": shop, "date": dates, "sales": sales[shop]}) for shop in sales]
    flags = ["--data", save("m.csv", pl.concat(frames)), "--target", "sales", "--ahead", 3]
    ok("train", "m", *flags, "--series", "shop", "--split-time", "date")
    drawn = []
    monkeypatch.setattr("peoplecli.reporting.forecast.source_of", drawn.append)
    assert "The total of 3 series" in page_of("m")
    history, tested, future = (line.get_ydata() for line in drawn[0].lines)
    assert history == pytest.approx(sales["all"])
    assert [*tested, *future] == pytest.approx([360] * 6, rel=0.1)


def test_the_notes_are_never_replaced(home):
    save("notes.html", "Owner: risk")
    refused(
        "report", "churn", "--notes", "notes.html", "-o", "notes.html", saying="notes", status=2
    )
    assert Path("notes.html").read_text() == "Owner: risk"


def test_a_promise_is_about_the_class_that_was_positive_at_training(home):
    model = peoplecli.load("churn")
    target = model.card.schema.target.with_positive("leave")
    schema = replace(model.card.schema, target=target, increasing=["age"], decreasing=["spend"])
    assert promises(dataclasses.replace(model, card=replace(model.card, schema=schema))) == {
        "age": 'All else equal, a larger "age" never lowers the probability of "stay".',
        "spend": 'All else equal, a larger "spend" never raises the probability of "stay".',
    }


def test_a_model_of_folds_and_a_quantile_is_worded_truly(text_only):
    train_on(loans(300).drop("status"), "--folds", 3, "--quantile", 0.9, target="debt")
    page = page_of("m")
    assert 'the 0.9 quantile of "debt"' in page
    assert "300 rows, in 3 folds" in page
    assert "learnt them only after the test" in page
    assert "90% should be at or below their prediction" in page
    assert "rise in pinball loss at 0.9" in page
    assert "--holdout" not in page.partition("<pre>")[2]


def first_screen(*arguments):
    return page_of(*arguments).partition("<nav")[0]


def test_a_refitted_model_is_reported_on_without_torch():
    train_on(customers(200))
    program = "import sys, peoplecli; peoplecli.report('m'); assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    page = Path("m.html").read_text(encoding="utf-8")
    assert "Permutation importance" in page
    assert "passed the same check against PyTorch in training" in unescape(page)


def test_another_sheet_of_the_training_workbook_holds_new_rows(text_only):
    with xlsxwriter.Workbook("book.xlsx") as book:
        customers(300).write_excel(book, "March")
        customers(300, seed=1).write_excel(book, "April")
    flags = ["--data", "book.xlsx", "--sheet"]
    ok("train", "m", *flags, "March", "--target", "churn", "--network", "linear", "--epochs", 8)
    assert "Not tested" in first_screen("m", *flags, "March")
    assert "Not tested" not in first_screen("m", *flags, "April")
    assert "300 rows of book.xlsx" in ok("decide", "m", "--top", 0.1, *flags, "April").out


def test_a_table_that_is_mostly_the_training_rows_gets_no_verdict(text_only):
    train_on(customers(300))
    grown = save("grown.csv", pl.concat([customers(300), customers(40, seed=1)]))
    assert "Not tested on rows that it had not seen" in first_screen("m", "--data", grown)


def shops(target):
    """Three years of two shops, which average 150 between them and total 3,600 a year."""
    random, month = np.random.default_rng(0), np.tile(np.arange(36), 2)
    dates = (np.datetime64("2020-01") + month).astype("datetime64[D]").astype(str)
    values = np.repeat([100, 200], 36) + np.where(month < 24, random.normal(0, 2, 72), 0)
    return pl.DataFrame({"shop": np.repeat(["a", "b"], 36), "date": dates, target: values})


def train_shops(frame, *flags):
    series = ["--series", "shop", "--split-time", "date", "--ahead", 12, "--epochs", 2]
    data = save("m.csv", frame)
    ok("train", "m", "--data", data, "--target", frame.columns[2], *series, *flags)


@pytest.mark.parametrize(
    ("target", "flags"), [("UnitPrice", []), ("value", ["--every", "month", "--combine", "mean"])]
)
def test_a_level_is_averaged_and_never_totalled(text_only, monkeypatch, target, flags):
    train_shops(shops(target), *flags)
    drawn = []
    monkeypatch.setattr("peoplecli.reporting.forecast.source_of", drawn.append)
    screen = first_screen("m").partition("<main>")[2]
    assert float(re.search(r"to average ([\d.]+) in", screen)[1]) == pytest.approx(150, abs=2)
    assert "total" not in screen
    assert [line.get_ydata().mean() for line in drawn[0].lines] == pytest.approx([150] * 3, abs=2)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("temp_c", True), ("Load (%)", True), ("total_price", False), ("attempts", False)],
)
def test_a_level_is_known_by_its_name(name, expected):
    assert is_level(Schema([], Regression(name))) == expected


def test_a_forecast_with_no_total_of_its_own_gives_the_last_actual_one(text_only):
    actual = 'In the 12 months from 2022-01-01, "sales" totalled 3,600.'
    train_shops(shops("sales"), "--quantile", 0.9)
    screen = first_screen("m")
    assert f"do not add up. {actual}" in screen
    assert "<h3>History and forecast" in screen
    train_shops(shops("sales").with_columns(offer=np.random.default_rng(1).random(72)))
    assert f'needs a plan of "offer". {actual}' in first_screen("m")
