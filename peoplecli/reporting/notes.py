"""Reads the owner's notes: plain text, in any encoding that a table may have."""

from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.tables.stream import open_stream
from peoplecli.tables.text import TextReader

MOST_BYTES = 1 << 20
_DOCUMENTS = (b"PK\x03\x04", b"%PDF", b"{\\rtf", b"\xd0\xcf\x11\xe0")
_AS_TEXT = "Save the notes as plain text in UTF-8."


def read_notes(path: str, progress: Progress) -> list[str]:
    """The file's lines, without the blank ones at either end."""
    content = b""
    with open_stream(path) as stream:
        if stream.start.startswith(_DOCUMENTS):
            raise DataError(f"{stream.name} is a formatted document, not text.", hint=_AS_TEXT)
        try:
            reader = TextReader(stream, None, MOST_BYTES)
            for lines in reader:
                if len(content := content + lines.data) > MOST_BYTES:
                    break
        except DataError as error:
            raise DataError(f"{stream.name} cannot be read as text.", hint=_AS_TEXT) from error
    if len(content) > MOST_BYTES:
        cause = f"{stream.name} is past the limit of {MOST_BYTES >> 20} MB for notes."
        raise DataError(cause, hint="Check that it is the right file.")
    if reader.notes():
        hint = "If its letters look wrong, save it as UTF-8."
        progress(Note(f"{stream.name} was read as Windows-1252.", hint=hint))
    if not (text := content.decode().rstrip().lstrip("\n")):
        progress(Note(f"{stream.name} is empty, so the report has no notes.", warning=True))
    return text.expandtabs(4).splitlines()
