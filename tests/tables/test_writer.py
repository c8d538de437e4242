import polars as pl
import pytest

from tests.support import customers, ok, refused, save

pytestmark = pytest.mark.usefixtures("home")

CELLS = ["=1+1", "+x", "-x", "@x", "-5", "+1.5e3", "007", "7", " a ", 'b"\t,', None]


@pytest.fixture
def rows():
    return save("t.csv", customers(len(CELLS)).with_columns(id=pl.Series(CELLS)))


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.TSV", "\t")])
def test_formulas_are_escaped_and_counted(rows, name, separator):
    result = ok("score", "churn", rows, "--keep", "id", "-o", name)
    written = pl.read_csv(name, separator=separator, infer_schema=False)["id"].to_list()
    assert written == [f"'{cell}" for cell in CELLS[:4]] + CELLS[4:]
    assert "Escaped 4 cells" in result.err


def test_stdout_parquet_and_no_escape_are_as_typed(rows):
    on_stdout = ok("score", "churn", rows, "--keep", "id")
    assert on_stdout.table["id"].to_list() == CELLS
    ok("score", "churn", rows, "--keep", "id", "-o", "out.csv", "--no-escape")
    assert pl.read_csv("out.csv", infer_schema=False)["id"].to_list() == CELLS
    ok("score", "churn", rows, "--keep", "id", "-o", "out.parquet")
    written = pl.read_parquet("out.parquet")
    assert written["id"].to_list() == CELLS
    assert written.select("p_leave", "p_stay").to_numpy() == pytest.approx(on_stdout.probabilities)


def test_a_header_alone_gives_an_empty_parquet_file():
    ok("score", "churn", save("t.csv", customers(0)), "-o", "out.parquet")
    assert pl.read_parquet("out.parquet").columns == ["prediction", "p_leave", "p_stay"]


def test_an_extension_that_would_mislead_is_refused(rows):
    refused("score", "churn", rows, "-o", "out.xlsx", saying=".xlsx", status=2)
