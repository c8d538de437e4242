import math

import polars as pl

from peoplecli.tables.equal_rows import first_rows, row_codes


def test_equal_rows_share_a_code_in_sorted_order():
    columns = [pl.Series("x", ["b", "a", "b", "b"]), pl.Series("x", [1, 2, 1, 0])]
    assert row_codes(columns).tolist() == [2, 0, 2, 1]
    assert first_rows(columns).tolist() == [0, 1, 3]


def test_missing_cells_equal_each_other():
    columns = [pl.Series([None, None, None, None, "a"]), pl.Series([None, math.nan] * 2 + [None])]
    codes = row_codes(columns).tolist()
    assert codes[:2] == codes[2:4]
    assert set(codes) == {0, 1, 2}
    assert first_rows(columns).tolist() == [0, 1, 4]
