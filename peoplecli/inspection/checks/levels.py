"""Near-duplicate levels: a rare spelling that is one slip from a common one, such as `ownr`."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from peoplecli.inspection.findings import MOST_EXAMPLES, Finding
from peoplecli.inspection.profile import Categories, Profile
from peoplecli.messages import counted, quoted

# Among thousands of names or codes some are alike by chance, so only a common level has typos.
_COMMON_SHARE, _FEWEST_COMMON = 0.01, 5
_TIMES_RARER = 4
_FEW_LEVELS = 12


def find_near_duplicate_levels(table: Profile) -> Iterator[Finding]:
    for column in table.columns:
        if not isinstance(column, Categories) or not (meant := _misspellings(column)):
            continue
        rows = np.flatnonzero(np.isin(column.values, list(meant)))
        shown = [(column.levels[a], column.levels[b]) for a, b in meant.items()][:MOST_EXAMPLES]
        pairs = ", ".join(f"{quoted(rare)} beside {quoted(common)}" for rare, common in shown)
        more = f" and {len(meant) - len(shown):,} more" if len(meant) > len(shown) else ""
        yield Finding(
            column=column.name,
            kind="near_duplicate_levels",
            rows=len(rows),
            examples=[rare for rare, _ in shown],
            cause=f"{quoted(column.name)} holds {pairs}{more}, in {counted(len(rows), 'row')}, "
            f"first at {table.place(rows[0])}.",
            hint=f"If they mean the same, respell {quoted(shown[0][0])} as {quoted(shown[0][1])}"
            + (", and the others likewise." if len(meant) > 1 else "."),
        )


def _misspellings(column: Categories) -> dict[int, int]:
    """The code of each misspelt level, with that of the level that was probably meant."""
    counts = column.counts
    common = np.flatnonzero(counts >= max(_FEWEST_COMMON, _COMMON_SHARE * counts.sum())).tolist()
    if not common:
        return {}
    words = [_words(level) for level in column.levels]
    keys = ["".join(own) for own in words]
    # One slip leaves the first or the last letter, and nearly the length, as they were.
    alike: dict[tuple[int, str], list[int]] = {}
    for code in common:
        for length in range(len(keys[code]) - 1, len(keys[code]) + 2):
            for end in _ends(keys[code]):
                alike.setdefault((length, end), []).append(code)
    shortest, meant = 3 if len(common) <= _FEW_LEVELS else 4, {}
    for code, key in enumerate(keys):
        for other in sorted({c for end in _ends(key) for c in alike.get((len(key), end), ())}):
            if _TIMES_RARER * counts[code] > counts[other]:
                continue
            if key == keys[other] or _is_slip(words[code], words[other], shortest):
                meant[code] = other
                break
    return meant


def _ends(key: str) -> tuple[str, ...]:
    return (f"{key[0]}-", f"-{key[-1]}") if key else ()


def _words(level: str) -> list[str]:
    """A level's words, without case, Latin accents, or the punctuation between and after words.

    Signs stay, as `A-`, `C++` and `<5` differ from `A`, `C` and `5`.
    """
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", level))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])([-_.'\u2019/,]+(?=\s*[^\W\d])|\.$)", " ", text)
    return unicodedata.normalize("NFC", text).casefold().split()


def _is_slip(typed: list[str], meant: list[str], shortest: int) -> bool:
    """Whether one word has a letter dropped, added, swapped with the next, or changed."""
    differing = [(a, b) for a, b in zip(typed, meant, strict=False) if a != b]
    if len(typed) != len(meant) or len(differing) != 1:
        return False
    ((wrong, right),) = differing
    # Short words, codes and Roman numerals are often one letter apart on purpose.
    if not (wrong + right).isalpha() or len(right) < shortest or set(right) <= set("ivx"):
        return False
    same = next(at for at, (a, b) in enumerate(zip_longest(wrong, right)) if a != b)
    a, b = wrong[same:], right[same:]
    dropped_or_added, swapped = a == b[1:] or a[1:] == b, a == b[1::-1] + b[2:]
    return dropped_or_added or swapped or (a[1:] == b[1:] and len(right) > 4)
