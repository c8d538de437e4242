"""The server's page, in Chromium."""

import io
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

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
        controls = [(f.accessible_name, f.get_attribute("type")) for f in page.all("[data-column]")]
        kinds = ["text", "text", "select-one", "select-one", "date"]
        assert controls == list(zip(record, kinds, strict=True))
        page.press(Keys.TAB, "7l", Keys.TAB, "$5,000", Keys.TAB, "P", Keys.TAB, "f", Keys.TAB)
        page.press("01052022", Keys.ENTER)
        wrong = page.one("[aria-invalid]")
        assert wrong == page.field("age") == page.driver.switch_to.active_element
        error = page.one(f"#{wrong.get_attribute('aria-describedby').split()[-1]}")
        assert error.text == 'This needs a number but holds "7l".'
        page.press(Keys.END, Keys.BACKSPACE, "1", Keys.ENTER)
        assert page.one(".prediction").text == expected.prediction
        assert not error.is_displayed()
        chance = f"{expected.probabilities[expected.prediction]:.0%}".replace("100%", "over 99%")
        assert page.one(".chances li").text.split("\n") == [expected.prediction, chance]
        strongest = max(expected.contributions, key=lambda c: abs(expected.contributions[c]))
        assert page.one(".reasons b").text == strongest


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
        rows.write_excel(path)
        page.one("#with-reasons").click()
        page.one("#file").send_keys(path)
        content = page.downloaded("März.scored.xlsx").read_bytes()
        assert "Scored 5 rows" in page.one("#scored").text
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
        page.one("#series").send_keys("s2")
        page.one("#ahead").send_keys(Keys.END, Keys.BACKSPACE * 2, "3")
        page.one("[value=xlsx]").click()
        sheet = openpyxl.load_workbook(page.downloaded("m.forecast.xlsx")).active
        expected = peoplecli.forecast(model, ahead=3)
        names, *cells = sheet.values
        assert_frame_equal(pl.DataFrame(cells, names, orient="row"), expected, check_dtypes=False)
        page.one("tbody tr:last-child:nth-child(3)")
        _, date, *numbers = expected.filter(shop="s2").row(0)
        period, *shown = (cell.text for cell in page.all("tbody tr:first-child td"))
        assert (period, list(map(float, shown))) == (str(date), pytest.approx(numbers, abs=0.01))
        assert page.overflow() == 0
        page.one("#ahead").send_keys("x", Keys.ENTER)
        assert "whole number" in page.one("#forecast-error:not(:empty)").text


def test_a_forecast_that_needs_a_plan_takes_it_as_a_file(visit):
    rows = shops(n_shops=3).with_columns(price=pl.col("t") * 7 % 5 + 0.5)
    history, later = cut(rows, 12)
    model, plan = trained_on_shops(history), later.select("shop", "date", "price")
    with visit(model) as page:
        page.one("#forecast button").click()
        assert page.one("#forecast-error").text == "Choose your plan first."
        page.one("#plan").send_keys(str(save("short.csv", plan[1:]).absolute()))
        page.one("#forecast button").click()
        assert 'short.csv has no row for "s0"' in page.one("#forecast-error:not(:empty)").text
        page.one("#plan").send_keys(str(save("plan.csv", plan).absolute()))
        page.one("[value=csv]").click()
        found = pl.read_csv(page.downloaded("m.forecast.csv"), try_parse_dates=True)
        assert_frame_equal(found, peoplecli.forecast(model, data=plan))
