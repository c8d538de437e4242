"""The server's page, in Chromium."""

import io
import os
import re
import shutil
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import WebDriverWait

import peoplecli
from tests.forecasting.panels import SERIES, cut, shops
from tests.serving.client import serving_here
from tests.support import customers, houses, save

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver"),
]
HOSTILE = "</script>\"'><img src=x onerror=\"document.title='ran'\">$name"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    for flag in (
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--lang=en-US"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


class Visit:
    """The page of one server, as its user meets it."""

    def __init__(self, driver):
        self.driver = driver

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def one(self, selector):
        return WebDriverWait(self.driver, 60, 0.05).until(lambda _: self.all(selector))[0]

    def field(self, label):
        return next(each for each in self.all("[data-column]") if each.accessible_name == label)

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def downloaded(self, name):
        WebDriverWait(self.driver, 60, 0.05).until(lambda _: Path("downloads", name).exists())
        return Path("downloads", name)

    def upload(self, *paths, box="#file"):
        self.one(box).send_keys("\n".join(str(Path(path).absolute()) for path in paths))

    def click(self, text):
        found = f"//*[self::button or self::a][starts-with(., '{text}')]"
        wait = WebDriverWait(self.driver, 60, 0.05)
        wait.until(lambda _: self.driver.find_elements("xpath", found))[0].click()

    def texts(self, selector):
        self.one(selector)
        return [each.text for each in self.all(selector)]

    def overflow(self):
        page = "document.documentElement"
        return self.driver.execute_script(f"return {page}.scrollWidth - {page}.clientWidth")


@pytest.fixture
def visit(chromium):
    @contextmanager
    def visit(model, width=1_100):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        chromium.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        folder = {"behavior": "allow", "downloadPath": str(Path("downloads").absolute())}
        chromium.execute_cdp_cmd("Browser.setDownloadBehavior", folder)
        with serving_here(model) as port:
            chromium.get(address := f"http://127.0.0.1:{port}/")
            yield Visit(chromium)
            loaded = "return performance.getEntriesByType('resource').map(each => each.name)"
            assert all(name.startswith(address) for name in chromium.execute_script(loaded))
            logged = [each["message"] for each in chromium.get_log("browser")]
            assert [text for text in logged if "status of 4" not in text] == []

    return visit


def test_one_case_by_keyboard_alone(trained, visit):
    export = trained / "exports" / "churn.onnx"
    record = {"age": 71, "spend": 5_000, "city": "Paris", "active": False, "joined": "2022-01-05"}
    expected = peoplecli.explain(export, record)
    with visit(export) as page:
        kinds = {
            each.accessible_name: each.get_attribute("type") for each in page.all("[data-column]")
        }
        assert [kinds[name] for name in record] == ["text", "text", *["select-one"] * 2, "date"]
        typed = {"age": "7l", "spend": "lots", "city": "P", "active": "f", "joined": "01052022"}
        for name in kinds:
            while page.driver.switch_to.active_element != page.field(name):
                page.press(Keys.TAB)
            page.press(typed[name])
        page.field("age").send_keys(Keys.ENTER)
        assert set(page.texts(".field .error:not(:empty)")) == {
            'This needs a number but holds "7l".',
            'This needs a number but holds "lots".',
        }
        assert page.one("[aria-invalid]") == page.driver.switch_to.active_element
        page.field("spend").send_keys(Keys.BACKSPACE * 4, "$5,000")
        page.field("age").send_keys(Keys.END, Keys.BACKSPACE, "1", Keys.ENTER)
        assert page.one(".prediction").text == expected.prediction
        assert not page.all("[aria-invalid]")
        chance = f"{expected.probabilities[expected.prediction]:.0%}".replace("100%", "over 99%")
        assert page.one(".chances li").text.split("\n") == [expected.prediction, chance]
        page.field("age").send_keys("0")
        assert not page.all(".prediction")


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """An export of 12 columns, of which x9 raises the chance of yes and x4 lowers it."""
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(1_500, 12)), [f"x{at}" for at in range(12)])
    is_yes = 3 * frame["x9"] - 1.5 * frame["x4"] + random.logistic(size=1_500) > 1
    frame = frame.with_columns(y=is_yes.replace_strict({True: "yes", False: "no"}))
    home = tmp_path_factory.mktemp("wide")
    model = peoplecli.train("wide", frame, "y", network="linear", positive="yes", home=home)
    peoplecli.export_onnx(model, home=home)
    return home / "exports" / "wide.onnx"


def test_the_strongest_fields_lead_and_reasons_are_of_the_positive_class(wide, visit):
    with visit(wide) as page:
        shown = [each.accessible_name for each in page.all("[data-column]") if each.is_displayed()]
        assert (shown[:2], len(shown)) == (["x9", "x4"], 6)
        for x4, prediction in [("1", "yes"), ("3", "no")]:
            page.one("[type=reset]").click()
            page.field("x9").send_keys("1.5")
            page.field("x4").send_keys(x4, Keys.ENTER)
            assert page.one(".prediction").text == prediction
            assert page.one(".reasons h3").text == "What raises the chance of yes"
            assert (page.texts(".raises b"), page.texts(".lowers b")) == (["x9"], ["x4"])
        assert "2 of 12 fields" in page.one("#answer").text
        folded = page.one("#folded input")
        page.driver.execute_script("arguments[0].value = 'x'", folded)
        page.click("Predict")
        assert page.one("[aria-invalid]") == folded == page.driver.switch_to.active_element


def test_a_files_reasons_say_their_direction_and_it_can_be_scored_again(wide, visit):
    row = {f"x{at}": 0.0 for at in range(12)} | {"x9": -2.0, "x4": -1.0, "note": "-"}
    with visit(wide) as page:
        page.one("#with-reasons").click()
        page.upload(save("t.csv", pl.DataFrame([row])))
        first = pl.read_csv(page.downloaded("t.scored.csv"))
        assert first.select("prediction", "^reason_.$").row(0) == (
            "no",
            "x9=-2.0 (lowers the chance of yes)",
            "x4=-1.0 (raises the chance of yes)",
            None,
        )
        page.one("#with-reasons").click()
        page.upload("downloads/t.scored.csv")
        second = pl.read_csv(page.downloaded("t.scored.scored.csv"))
        assert_frame_equal(second, first.drop("^reason_.$"))
        assert "scored before" in page.one("#scored .warning").text


def test_every_file_and_sheet_can_be_scored(trained, visit):
    book = openpyxl.Workbook()
    book.active.title = "March"
    for sheet, n_rows in [(book.active, 3), (book.create_sheet("April"), 2)]:
        for row in [customers(1).columns, *customers(n_rows).rows()]:
            sheet.append(row)
    book.save("months.xlsx")
    unclear = customers(2).with_columns(joined=pl.lit("01/02/2022"))
    with visit(trained / "exports" / "churn.onnx", width=320) as page:
        page.upload("months.xlsx", save("dates.csv", unclear))
        page.downloaded("months.scored.xlsx")
        assert "2 rows cannot be read" in page.one("#scored .error").text
        assert page.one("#scored .warning p").text == 'months.xlsx: read sheet "March".'
        assert page.overflow() == 0
        page.click('Read sheet "April"')
        assert (
            openpyxl.load_workbook(page.downloaded("months.April.scored.xlsx")).active.max_row == 3
        )
        page.click("Read the day first")
        expected = peoplecli.predict(
            trained / "exports" / "churn.onnx", unclear.with_columns(joined=pl.lit("2022-02-01"))
        )
        found = pl.read_csv(page.downloaded("dates.scored.csv"))
        assert found["p_stay"].to_list() == pytest.approx(expected.probabilities[:, 1], abs=1e-6)


def test_a_number_has_its_range_and_warnings_at_a_phones_width(priced, visit):
    export, house = priced / "exports" / "price.onnx", houses(1).drop("price").row(0, named=True)
    house = dict.fromkeys(house, "") | {"area": "900", "blurb": "quiet pool"}
    expected = peoplecli.explain(export, house, coverage=0.9)
    with visit(export, width=320) as page:
        assert page.field("blurb").tag_name == "textarea"
        page.field("blurb").send_keys(house["blurb"])
        page.field("sold").send_keys("01", Keys.ENTER)
        assert "not complete" in page.one(".field .error:not(:empty)").text
        page.one("[type=reset]").click()
        page.field("blurb").send_keys(house["blurb"])
        page.field("area").send_keys(house["area"], Keys.ENTER)
        assert page.one(".prediction").text == f"{expected.prediction:,.0f}"
        assert f"{expected.low:,.0f} and {expected.high:,.0f}" in page.one("#answer").text
        assert "outside the training range" in page.one("#answer .warning").text
        assert page.overflow() == 0


def test_a_workbook_comes_back_scored_once_its_bad_lines_are_mended(trained, visit):
    export, rows = trained / "exports" / "churn.onnx", customers(5)
    rows.with_columns(age=pl.Series(["30", "old", "40", "50", "x"])).write_excel("März.xlsx")
    with visit(export) as page:
        page.one("#file").send_keys(path := str(Path("März.xlsx").absolute()))
        page.one("#scored li")
        assert [each.text for each in page.all("#scored li")] == [
            'Line 3: age needs a number but holds "old".',
            'Line 6: age needs a number but holds "x".',
        ]
        assert not Path("downloads", "März.scored.xlsx").exists()
        page.click("Download the other 3 rows")
        rest = page.downloaded("März.scored.xlsx")
        assert openpyxl.load_workbook(rest).active.max_row == 4
        rest.unlink()
        rows.write_excel(path)
        page.one("#with-reasons").click()
        page.one("#file").send_keys(path)
        content = page.downloaded("März.scored.xlsx").read_bytes()
        assert "Scored 5 rows" in page.one("#scored").text
        assert not page.all("#scored li")
    names, *cells = openpyxl.load_workbook(io.BytesIO(content)).active.values
    found = pl.DataFrame(cells, names, orient="row")
    assert found.select(rows.columns).rows() == rows.rows()
    assert found["prediction"].to_list() == peoplecli.predict(export, rows).labels
    assert "reason_3" in names


def test_a_dropped_file_is_scored(trained, visit):
    drop = """const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([arguments[0]], "t.csv"));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));"""
    with visit(trained / "exports" / "churn.onnx") as page:
        page.driver.execute_script(drop, customers(3).write_csv())
        assert pl.read_csv(page.downloaded("t.scored.csv"))["prediction"].count() == 3


def test_names_and_values_stay_text_and_many_values_are_suggested(visit):
    frame = customers(300).select(
        pl.col("city").replace("Paris", HOSTILE).alias(HOSTILE),
        pl.format("shop{}", pl.int_range(300) % 60).alias("__proto__"),
        pl.col("age").alias("w" * 120),
        pl.col("churn").replace("leave", f"<b>{HOSTILE}").alias(f"y{HOSTILE}"),
    )
    model = peoplecli.train("m", frame, f"y{HOSTILE}", network="linear", epochs=2)
    with visit(model, width=320) as page:
        assert len(page.all("datalist option")) > 50
        page.field(HOSTILE).send_keys("<")
        page.field("__proto__").send_keys(HOSTILE, Keys.ENTER)
        assert f"<b>{HOSTILE}" in page.one(".chances").text
        assert f"{HOSTILE} {HOSTILE}" in page.one(".reasons").text
        assert "<img" in page.one("#answer .warning").text
        page.one("#file").send_keys(str(save("<i>.csv", "a,<img src=x>\n1,2\n").absolute()))
        assert "<i>.csv lacks" in page.one("#scored .error").text
        assert page.driver.title == f"m: predict y{HOSTILE}"
        assert (len(page.all("img")), len(page.all("script")), page.overflow()) == (0, 1, 0)


def trained_on_shops(history):
    return peoplecli.train("m", history, "sales", **SERIES, network="linear", epochs=2)


def test_a_series_page_shows_and_downloads_the_forecast(visit):
    model = trained_on_shops(cut(shops(n_shops=3), 0)[0])
    with visit(model, width=320) as page:
        page.one("svg polyline")
        assert len(page.all("tbody tr")) == 12
        totals = peoplecli.forecast(model, total_by="year")
        shown = float(page.one(".prediction").text.replace(",", ""))
        assert shown == pytest.approx(totals["prediction"].sum(), abs=0.5)
        assert page.all("polyline.history")
        page.one("#by").send_keys("y")
        page.one(f"tbody tr:last-child:nth-child({len(totals)})")
        shown = [float(text.replace(",", "")) for text in page.texts("tbody tr:first-child td")[1:]]
        assert shown == pytest.approx(totals.row(0)[1:4], abs=0.5)
        page.one("#by").send_keys(Keys.HOME)
        page.one("tbody tr:nth-child(12)")
        assert "untested" not in page.one("#forecasts").text
        total_history = page.one("polyline.history").get_attribute("points")
        page.one("#series").send_keys("s2")
        assert page.one("polyline.history").get_attribute("points") != total_history
        page.one("#ahead").send_keys(Keys.END, Keys.BACKSPACE * 2, "3")
        page.one("[value=xlsx]").click()
        sheet = openpyxl.load_workbook(page.downloaded("m.forecast.xlsx")).active
        expected = peoplecli.forecast(model, ahead=3)
        names, *cells = sheet.values
        assert_frame_equal(pl.DataFrame(cells, names, orient="row"), expected, check_dtypes=False)
        page.one("tbody tr:last-child:nth-child(3)")
        _, day, *numbers = expected.filter(shop="s2").row(0)
        period, *shown = (cell.text for cell in page.all("tbody tr:first-child td"))
        assert (period, list(map(float, shown))) == (
            f"{day:%Y-%m}",
            pytest.approx(numbers, abs=0.5),
        )
        assert page.overflow() == 0
        page.one("#ahead").send_keys("00")
        assert not page.all("tbody")
        page.press(Keys.ENTER)
        page.one("tbody")
        assert "untested" in page.one("#forecasts").text
        page.one("#ahead").send_keys("x", Keys.ENTER)
        assert "whole number" in page.one("#forecast-error:not(:empty)").text


def test_a_forecast_that_needs_a_plan_takes_it_as_a_file(visit):
    rows = shops(n_shops=3).with_columns(price=pl.col("t") * 7 % 5 + 0.5)
    history, later = cut(rows, 12)
    model, plan = trained_on_shops(history), later.select("shop", "date", "price")
    with visit(model) as page:
        page.one("#forecast button").click()
        assert "Choose a plan first." in page.one("#forecast-error").text
        page.click("Get a blank plan")
        names, *cells = openpyxl.load_workbook(page.downloaded("m.plan.xlsx")).active.values
        assert (names, len(cells)) == (("shop", "date", "price"), len(plan))
        page.upload(save("plan.csv", plan[1:]), box="#plan")
        page.one("tbody")
        assert 'plan.csv has no row for "s0"' in page.one("#forecasts").text
        assert "without the rows that the plan lacks" in page.one("#forecasts").text
        os.utime(save("plan.csv", plan), (0, 1e9))
        page.click("Show")
        assert (
            page.one("#forecast-error p").text == "plan.csv has changed or moved. Choose it again."
        )
        page.upload("plan.csv", box="#plan")
        page.one("[value=csv]").click()
        found = pl.read_csv(page.downloaded("m.forecast.csv"), try_parse_dates=True)
        assert_frame_equal(found, peoplecli.forecast(model, data=plan))


def test_a_model_file_warns_of_bias_and_its_export_has_no_history(visit):
    months = pl.date_range(date(2015, 1, 1), date(2020, 12, 1), "1mo", eager=True)
    sales = 100 + np.random.default_rng(0).normal(size=72) + 25 * (np.arange(72) >= 60)
    history = pl.DataFrame({"date": months, "sales": sales})
    model = peoplecli.train(
        "m", history, "sales", split_time="date", ahead=12, network="linear", epochs=2
    )
    with visit(model) as page:
        page.one("polyline.history")
        page.one("#by").send_keys("q")
        page.one("[value=xlsx]").click()
        book = openpyxl.load_workbook(page.downloaded("m.forecast.xlsx"))
        assert (len(book.sheetnames), book.active["A2"].value) == (2, "2021-Q1")
        page.one("tbody")
        assert re.search(r"on average (19|20)\.\d% too low", page.one("#forecasts").text)
    peoplecli.export_onnx(model)
    with visit(model.export_path) as page:
        page.one(".prediction")
        assert not page.all("polyline.history")
