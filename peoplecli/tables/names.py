"""Matching names and categories however they are cased or padded."""

import unicodedata


def tidy(text: str) -> str:
    """Drop padding, and compose the accents that macOS stores as separate characters."""
    return unicodedata.normalize("NFC", text).strip()


def normalize(text: str) -> str:
    """The form in which names are compared: tidied, case-folded, and with single spaces."""
    return " ".join(tidy(text).casefold().split())
