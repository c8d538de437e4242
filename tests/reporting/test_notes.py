import pytest

import peoplecli
from peoplecli.events import silent
from peoplecli.reporting.provenance import MAX_NOTES_BYTES, read_notes
from tests.support import save

LINES = ["# Owner: Zoë, “Risk”", "", '    Not for pricing; see "limits", p. 2 €']


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_notes_are_read_as_editors_save_them(encoding, newline):
    text = newline.join(["", *LINES]).replace("    ", "\t")
    assert read_notes(str(save("notes.txt", text.encode(encoding))), silent) == LINES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04word/document.xml", "formatted document"),
        (b"{\\rtf1\\ansi Owner}", "formatted document"),
        (bytes(range(256)) * 4, "cannot be read as text"),
        (b"Owner\n" * (MAX_NOTES_BYTES // 5), "limit of 1 MB"),
    ],
    ids=["docx", "rtf", "binary", "huge"],
)
def test_what_is_not_notes_is_refused(content, cause):
    with pytest.raises(peoplecli.DataError, match=cause):
        read_notes(str(save("notes.txt", content)), silent)


@pytest.mark.parametrize("content", ["", " \r\n"])
def test_an_empty_file_gets_a_warning(content):
    events = []
    assert read_notes(str(save("notes.txt", content)), events.append) == []
    assert [event.warning for event in events] == [True]
