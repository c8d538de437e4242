from pathlib import Path

import pytest

from peoplecli.errors import PeopleError
from peoplecli.files.replace import Staging, write_bytes
from tests.support import save


def test_staged_files_wait_for_their_commit():
    first, second, unwritten = (save(f"{stem}.tsv", "old") for stem in "abc")
    link = Path("link.tsv")
    link.symlink_to(first)
    with Staging() as staging:
        staging.add(unwritten)
        for path in (link, second):
            write_bytes(path, b"new", staging.add(path))
        assert first.read_text() == "old"
        staging.commit([link, unwritten])
    assert [path.read_text() for path in (first, second, unwritten)] == ["new", "old", "old"]
    assert link.is_symlink()
    assert set(Path().iterdir()) == {first, second, unwritten, link}


def test_a_writer_that_outlives_its_staging_leaves_nothing():
    with Staging() as staging:
        staged = staging.add(Path("a.tsv"))
    with pytest.raises(PeopleError, match=r"Cannot write a\.tsv"):
        write_bytes(Path("a.tsv"), b"late", staged)
    assert not list(Path().iterdir())


def test_a_staged_file_that_has_gone_is_no_success():
    with Staging() as staging:
        staging.add(Path("a.tsv")).parent.rmdir()
        with pytest.raises(PeopleError, match=r"Cannot write a\.tsv"):
            staging.commit()
