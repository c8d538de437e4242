import datetime as dt

import numpy as np
import polars as pl
import pytest

from peoplecli.errors import DataError, RecordError
from peoplecli.tables.options import ReadOptions
from tests.schema.fitting import fitted
from tests.support import save

N = 48
AMOUNTS = [1.25 + 3.5 * row for row in range(N)]
MINUTES = [7 + 29 * row for row in range(N)]
DAYS = [dt.date(2022, 1, 3) + dt.timedelta(11 * row) for row in range(N)]


def seconds(day):
    return (day - dt.date(1970, 1, 1)).days * 86_400


def clock(form):
    return [f"{dt.time(*divmod(minutes, 60)):{form}}" for minutes in MINUTES]


def durations(form, scale=3):
    return [form.format(*divmod(scale * minutes, 60)) for minutes in MINUTES]


HOURS, LONG = [each / 60 for each in MINUTES], [3 * each for each in MINUTES]
SPELLINGS = {
    "suffix": ([f"{x}kg" for x in AMOUNTS], "kg", AMOUNTS),
    "cases": ([f"{x} {'cc' if x > 99 else 'CC'}" for x in AMOUNTS], "CC", AMOUNTS),
    "plurals": ([f"{x} year{'s' * (x > 2)}" for x in AMOUNTS], "years", AMOUNTS),
    "two words": ([f"{100 * x:,.0f} sq. ft" for x in AMOUNTS], "sq. ft", np.multiply(100, AMOUNTS)),
    "comma": ([f"{-x} °C".replace(".", ",") for x in AMOUNTS], "°C", np.negative(AMOUNTS)),
    "digits": ([f"{x} l/100km" for x in AMOUNTS], "l/100km", AMOUNTS),
    "rate": ([f"${x}/hr" for x in AMOUNTS], "/hr", AMOUNTS),
    "gaps": (["null m²", "0", *(f"{x} m²" for x in AMOUNTS[2:])], "m²", [np.nan, 0, *AMOUNTS[2:]]),
    "clock": (clock("%H:%M"), "hours", HOURS),
    "seconds": (clock("%H:%M:%S"), "hours", HOURS),
    "halves": (clock("%I:%M %p"), "hours", HOURS),
    "words": ([each.replace(" 0m", "") for each in durations("{}h {}m")], "minutes", LONG),
    "long words": (durations("{} hours, {} mins"), "minutes", LONG),
    "iso": (durations("PT{}H{}M"), "minutes", LONG),
    "colons": (durations("{}:{:02}"), "minutes", LONG),
    "python": ([str(dt.timedelta(minutes=x - 50)) for x in LONG], "minutes", np.add(LONG, -50)),
    "pounds": ([f"{x // 16}lb {x % 16}oz" for x in MINUTES], "pounds", np.divide(MINUTES, 16)),
    "ages": ([f"{x // 12}yrs {x % 12}mon" for x in MINUTES], "years", np.divide(MINUTES, 12)),
    "heights": ([f"{x // 12}' {x % 12}\"" for x in MINUTES], "feet", np.divide(MINUTES, 12)),
    "either part": (
        ["7 months", "3 years", *(f"{x // 12} years, {x % 12} months" for x in MINUTES[2:])],
        "years",
        np.divide(MINUTES, 12),
    ),
    "laps": (durations("{}:{:02}.0"), "minutes", np.divide(LONG, 60)),
}


@pytest.mark.parametrize(("cells", "unit", "values"), SPELLINGS.values(), ids=SPELLINGS)
def test_a_unit_is_read_alike_in_training_files_and_records(cells, unit, values):
    found, values = fitted({"x": cells}), pytest.approx(values, nan_ok=True)
    assert found.values() == values
    assert found.summary().unit == unit
    assert unit in found.summary().detail
    assert found.read("t.csv")[0].numbers[0] == values
    assert found.records(*({"x": cell} for cell in cells)).numbers[0] == values
    assert found.records({"x": 12}).numbers[0, 0] == 12
    assert fitted({"x": cells * 3}, categorical="x").summary().kind == "category"


def test_a_frames_durations_are_read_in_the_columns_unit():
    found = fitted({"x": durations("{}h {}m")})
    frame = pl.DataFrame({"x": [dt.timedelta(minutes=170)]})
    assert found.read(frame)[0].numbers[0, 0] == 170


@pytest.mark.parametrize("other", ["lb", "g", "k"])
def test_mixed_units_are_not_converted(other):
    cells = [f"{x}{other if row % 4 else 'kg' * (other != 'k')}" for row, x in enumerate(AMOUNTS)]
    found = fitted({"x": cells, "z": AMOUNTS})
    assert found.summary().kind != "number"
    assert '"x" mixes units' in found.notes


def test_days_and_what_may_be_months_are_no_duration():
    assert (
        "mixes units"
        in fitted({"x": [f"{row}{'dm'[row % 2]}" for row in range(N)], "z": AMOUNTS}).notes
    )


def test_a_slip_among_cells_of_one_unit_is_refused():
    with pytest.raises(DataError, match=r'line 49: .* holds "4O kg"'):
        fitted({"x": [*(f"{x} kg" for x in AMOUNTS[1:]), "4O kg"]})


def test_another_unit_is_refused_in_scoring():
    with pytest.raises(RecordError, match=r'needs a number \(in kg\) but holds "3 lb"'):
        fitted({"x": SPELLINGS["suffix"][0]}).records({"x": "3 lb"})


@pytest.mark.parametrize(
    "cells",
    [["1st", "2nd", "3rd", "4th"], ["1A", "1B", "2A", "2B"], ["1 yr", "2 yrs", "9+ yrs", "0"]],
)
def test_codes_stay_categories(cells):
    found = fitted({"x": cells * 12})
    assert (found.summary().kind, found.notes) == ("category", "")


def test_a_target_with_a_unit_is_a_number_unless_its_values_are_few():
    found = fitted({"x": AMOUNTS, "y": ["NA min", *(f"{x} min" for x in MINUTES[1:])]})
    assert "in min" in found.schema.target.describe()
    assert found.examples("t.csv").targets.tolist() == MINUTES[1:]
    few = {"x": AMOUNTS, "y": ["5 min", "10 min"] * (N // 2)}
    assert fitted(few).schema.target.classes == ["10 min", "5 min"]
    assert 'task="regression"' in fitted(few).notes
    assert fitted(few, task="regression").schema.target.mean == 7.5


def test_points_in_large_sums_of_money_separate_thousands():
    euros = [60_117 + 1_301 * row for row in range(N)]
    columns = {"x": [f"{x:,} €".replace(",", ".") for x in euros], "z": AMOUNTS}
    found = fitted(columns)
    assert found.values() == euros
    assert "separating thousands" in found.notes
    assert found.read(save("one.csv", "x,z\n7.117 €,0.5"))[0].numbers[:, 0].tolist() == [7117, 0.5]
    assert fitted(columns, options=ReadOptions(decimal=".")).values()[0] == 60.117
    fuel = fitted({"x": [f"1.{409 + 10 * row} €" for row in range(N)]})
    assert fuel.values()[0] == 1.409
    assert 'decimal=","' in fuel.notes


def test_brackets_in_every_row_get_a_warning():
    assert "read as negative" in fitted({"x": [f"({1960 + row % 9})" for row in range(N)]}).notes
    assert not fitted({"x": ["(5)", "-7", "0"] * 16}).notes


def test_a_model_remembers_its_decimal_mark():
    found = fitted({"x": [f"{1_000 + 86 * row:,}" for row in range(N)]})
    assert found.records({"x": "1,086"}).numbers[0, 0] == 1086
    assert found.read(save("new.csv", 'x\n"1,086"\n'))[0].numbers[0, 0] == 1086
    assert found.read(save("new.csv", 'x\n"1,086"\n"1,5"\n'))[0].numbers[0, 0] == 1.086
    with pytest.raises(RecordError, match="nothing settles"):
        fitted({"x": MINUTES, "y": ["a", "b"] * 24}).records({"x": "1,086"}, {"x": "1.5"})


@pytest.mark.parametrize(("mark", "value"), [(".", 1.234), (",", 1234)])
def test_a_record_does_not_depend_on_its_batch(mark, value):
    columns = {"x": AMOUNTS, "y": AMOUNTS, "d": [f"{day:%m/%d/%Y}" for day in DAYS]}
    found = fitted({k: [str(x).replace(".", mark) for x in v] for k, v in columns.items()})
    record, other = {"x": "1.234", "d": "01/02/2023"}, {"x": "1,5", "d": "13/02/2023"}
    expected = [value, seconds(dt.date(2023, 1, 2))]
    assert found.records(record).numbers[:, 0].tolist() == expected
    assert found.records(record, other).numbers[:, 0].tolist() == expected
    assert found.records(other).numbers[0, 0] == 1.5


@pytest.mark.parametrize("name", ["date", "OrderDate", "date_id", "created_at"])
def test_eight_digits_are_a_date_in_a_column_named_like_one(name):
    digits = [int(f"{day:%Y%m%d}") for day in DAYS]
    found = fitted({name: digits, "amount": digits})
    assert found.values(name) == [*map(seconds, DAYS)]
    assert found.summary("amount").kind == "number"
    assert found.records({name: digits[0], "amount": 1}).numbers[0, 0] == seconds(DAYS[0])
    assert "not read as dates" in fitted({name: [0, *digits[1:]], "z": AMOUNTS}).notes
    assert fitted({name: digits}, numeric=name).summary(name).kind == "number"


@pytest.mark.parametrize(
    "cell", ["{}0403", "{}Q2", "{}-Q2", "Q2 {}", "{}-04", "{}04", "{}M04", "04/{}", "{}-W14"]
)
def test_rows_are_split_by_days_weeks_months_and_quarters(cell):
    found = fitted({"x": [cell.format(2023 - row % 4) for row in range(N)]}, split_time="x")
    first = dt.date(2023, 4, 3 if cell in ("{}0403", "{}-W14") else 1)
    assert (found.dataset.times[0], found.summary().kind) == (seconds(first), "date")


def test_counts_since_1970_are_read_where_one_unit_fits():
    found, moment = fitted({"x": [*map(str, DAYS)]}), 1_681_516_800
    counts = [moment, 1e3 * moment, 10**6 * moment, str(10**9 * moment)]
    assert found.records(*({"x": count} for count in counts)).numbers[0].tolist() == [moment] * 4
    assert found.read(save("new.jsonl", f'{{"x": {moment}000}}'))[0].numbers[0, 0] == moment
    births = fitted({"x": [f"{1950 + row}-01-01" for row in range(N)]})
    for model, count in ((found, 45_000), (births, 600_000_000_000)):
        with pytest.raises(DataError, match="needs a date"):
            model.records({"x": count})


def test_two_units_that_are_not_known_get_a_warning_and_codes_do_not():
    assert "mixes units" in fitted({"x": [f"{n % 3}gal {n % 4}qt" for n in range(N)]}).notes
    assert "units" not in fitted({"x": [f"{n % 3}{'ABC'[n % 3]}{n % 4}K" for n in range(N)]}).notes


def test_a_column_of_several_currencies_gets_a_warning():
    result = fitted({"x": ["$12", "€15", "14 USD", "$9"] * 5})
    assert '"x" mixes currencies ("$", "€")' in result.notes
    assert result.values()[:4] == [12, 15, 14, 9]
