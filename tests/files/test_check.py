import gzip
import io
import pickle
import zipfile
from pathlib import Path

import polars as pl
import pytest

from peoplecli.errors import UsageError
from peoplecli.files.replace import write_bytes
from tests.support import ROOT, save

FORMAT_1 = ROOT / "tests/fixtures/format1"
MODEL = (FORMAT_1 / "models/politics.safetensors").read_bytes()
EXPORT = (FORMAT_1 / "exports/politics.onnx").read_bytes()
PAGE = b"\n<!DOCTYPE html><title>a</title>"


def written_by(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


FOREIGN = {
    "duckdb": b"a\tb\nchecDUCK@" + bytes(4_000),
    "workbook": written_by(lambda file: zipfile.ZipFile(file, "w").close()),
    "gzip": gzip.compress(b"a\tb\n"),
    "pickle": pickle.dumps({"prediction": 1}),
    "pdf": b"%PDF-1.4\n1 0 obj\n",
    "script": b"#!/bin/sh\nexit\n",
}


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a", "a.html", "a.onnx", "a.safetensors"])
@pytest.mark.parametrize("kind", FOREIGN)
def test_a_foreign_file_is_kept_whatever_its_name(name, kind):
    with pytest.raises(UsageError, match="not replaced"):
        write_bytes(save(name, FOREIGN[kind]), b"new")
    assert Path(name).read_bytes() == FOREIGN[kind]


@pytest.mark.parametrize(
    ("name", "content", "replaced"),
    [
        ("a.tsv", MODEL, False),
        ("a.tsv", EXPORT, False),
        ("a.tsv", PAGE, False),
        ("a.onnx", MODEL, False),
        ("a.py", b"import os\n\tpass\n", False),
        ("notes", b"# Notes\n", False),
        ("a.safetensors", MODEL[:100], True),
        ("a.onnx", EXPORT[:100], True),
        ("a.html", PAGE, True),
        ("a.parquet", written_by(pl.DataFrame({"a": [1]}).write_parquet), True),
        ("a.csv", "a;K\u00f6ln\r\n".encode("latin-1"), True),
        ("a.dat", b"1\t0.3\n", True),
        ("a", b"", True),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_only_a_file_of_the_same_kind_is_replaced(name, content, replaced):
    try:
        write_bytes(save(name, content), b"new")
    except UsageError:
        assert not replaced
    assert Path(name).read_bytes() == (b"new" if replaced else content)
