"""A random table in a random dialect reads back the same, wherever its blocks are cut."""

import csv
import gzip

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from peoplecli.events import silent
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from tests.support import delimited, save

TEXT = st.text("abcXYZ019 ,;|\t\"'#=é€-", max_size=8).map(str.strip)


@st.composite
def tables(draw):
    width = draw(st.integers(1, 5))
    rows = draw(st.lists(st.lists(TEXT, min_size=width, max_size=width), min_size=1, max_size=30))
    header = ["number", *(f"text {at}" for at in range(width))]
    return [header, *([str(at), *row] for at, row in enumerate(rows))]


@settings(max_examples=250)
@given(
    rows=tables(),
    separator=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(["", "A title", "# a comment"]),
    zipped=st.booleans(),
)
def test_reads_back_the_same(rows, separator, quoting, ending, encoding, title, zipped):
    text = title + ending + delimited(rows, separator, quoting=quoting, lineterminator=ending)
    assume(encoding != "cp1252" or "é€€" not in text)  # Those bytes are also a letter in UTF-8.
    content = text.encode(encoding)
    assert read(save("t", gzip.compress(content) if zipped else content), rows[0]) == rows


@settings(max_examples=25)
@given(block_bytes=st.integers(16, 400), ending=st.sampled_from(["\n", "\r\n"]))
def test_quoted_line_breaks_may_cross_blocks(block_bytes, ending):
    rows = [["a", "b", "c"], *([str(at), "one\ntwo é\nthree"[: at % 16], "z"] for at in range(400))]
    path = save("t", delimited(rows).replace("\n", ending))
    assert read(path, rows[0], block_bytes=block_bytes) == rows


def read(path, names, **sizes):
    with open_table(path, ReadOptions(), names, **sizes) as table:
        columns = table.read_all(range(len(names)), silent).cells.values()
        body = [[cell or "" for cell in row] for row in zip(*columns, strict=True)]
        return [table.header.names, *body]
