"""Several sources as one, and sources that change, stall or are absent."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from peoplecli.errors import DataError
from peoplecli.tables.numbers import read_numbers
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import files_of, open_table
from tests.support import save
from tests.tables.reading import floats, notes, texts


def test_sources_are_joined_by_name():
    pl.DataFrame({"y": ["c"], "x": [3]}).write_parquet("c.parquet")
    sources = [save("a.csv", "x,y\n1,a\n"), save("b.tsv", "Y\tmore\tX\nb\t0\t2\n"), "c.parquet"]
    assert texts(sources) == {"x": ["1", "2", "3"], "y": ["a", "b", "c"]}
    assert floats(sources, "x") == [1, 2, 3]
    assert '"more"' in notes(sources)


def test_only_one_file_needs_an_unnamed_column():
    sources = [save("a.csv", ",x,y\n0,1,a\n"), save("b.csv", "x,y\n2,b\n")]
    assert texts(sources) == {"": ["0", None], "x": ["1", "2"], "y": ["a", "b"]}


def test_an_error_names_its_own_file_and_line():
    first = save("a.csv", "x,y\n1,a\n2,b\n")
    with pytest.raises(DataError, match=r"^b\.csv, line 3:"):
        floats([first, save("b.csv", "x,y\n1,a\n4O,b\n"), first], "x")
    with pytest.raises(DataError, match=r"^b\.csv, line 3:"):
        floats([save("b.csv", "x,y\n1,a\n4O,b\n"), first], "x")
    with pytest.raises(DataError, match=r'^b\.csv has no column "y"'):
        texts([first, save("b.csv", "x,z\n1,a\n")])


@pytest.mark.parametrize("order", [1, -1])
def test_each_file_has_its_own_decimal_mark(order):
    sources = [save("a.csv", "x,y\n1.5,a\n1.234,b\n"), save("b.csv", "x;y\n2,5;a\n1.234;b\n")]
    trained = read_numbers(pl.Series(texts(sources[::order])["x"]), None).values
    assert sorted(floats(sources[::order], "x")) == sorted(trained) == [1.234, 1.5, 2.5, 1234]
    with pytest.raises(DataError, match=r"b\.csv, line 2.*decimal="):
        floats([sources[0], save("b.csv", "x;y\n1.234;b\n")][::order], "x")


def parts(*names):
    for at, name in enumerate(names):
        Path("t", name).parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame({"x": [at]}).write_parquet(Path("t", name))
    return "t"


def test_a_folder_of_parts():
    names = ["city=New%20York/part.9.parquet", "city=New%20York/part.10.parquet"]
    folder = parts(*names, "city=__HIVE_DEFAULT_PARTITION__/000000_0")
    save("t/_SUCCESS", "")
    save("t/city=New%20York/.part.9.parquet.crc", "crc")
    assert texts(folder) == {"x": ["0", "1", "2"], "city": ["New York", "New York", None]}
    assert files_of(folder)[:2] == [f"t/{name}" for name in names]


@pytest.mark.parametrize("other", ["notes.csv", "_delta_log/0.json", "old/a.parquet"])
def test_any_other_folder_is_refused(other):
    folder = parts("a.parquet", other)
    save(f"t/{other}", "x\n1\n")
    with pytest.raises(DataError, match="is a folder"):
        texts(folder)


def read_while(path, change):
    with open_table(path, ReadOptions(), ["x"], block_bytes=2048) as table:
        pieces = table.pieces([0])
        cells = [next(pieces)(()).cells[0]]
        change()
        return pl.concat([*cells, *(piece(()).cells[0] for piece in pieces)]).cast(int).to_list()


@pytest.mark.parametrize("write", [pl.DataFrame.write_parquet, pl.DataFrame.write_csv])
def test_a_file_is_read_in_one_version_or_refused(write):
    old, new = (pl.DataFrame({"x": range(start, start + 9_000), "y": "a"}) for start in (0, 9))
    write(old, "t")
    write(new, "new")
    assert read_while("t", lambda: Path("new").replace("t")) == list(range(9_000))
    for change in (lambda: write(old, "t"), lambda: os.truncate("t", 5_000)):
        with pytest.raises(DataError, match="changed while"):
            read_while("t", change)


def test_a_part_that_is_replaced_is_refused():
    with pytest.raises(DataError, match="changed while"):
        read_while(parts("a", "b"), lambda: pl.DataFrame({"x": [7, 8]}).write_parquet("t/b"))


def test_a_symlink_loop_and_a_closed_stdin(monkeypatch):
    Path("loop").symlink_to("loop")
    with pytest.raises(DataError, match="symbolic links"):
        texts("loop")
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(DataError, match="stdin is closed"):
        texts("-")


READ_PIPE = """
import os, signal, threading
from peoplecli.tables.reader import open_table
from peoplecli.tables.numbers import read_numbers
from peoplecli.tables.options import ReadOptions
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.siginterrupt(signal.SIGINT, False)
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
open_table("pipe", ReadOptions(), []).__enter__()
"""


@pytest.mark.parametrize("has_writer", [False, True])
def test_ctrl_c_ends_the_wait_on_a_named_pipe(has_writer):
    os.mkfifo("pipe")
    with Path("pipe" if has_writer else os.devnull).open("r+b", buffering=0) as writer:
        writer.write(b"x,y\n")
        done = subprocess.run([sys.executable, "-c", READ_PIPE], capture_output=True, timeout=60)
    assert done.returncode == -signal.SIGINT
