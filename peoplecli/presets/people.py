"""The columns of James McCaffrey's synthetic People data."""

from peoplecli.schema.kinds import Declared

SEXES = ("male", "female")
STATES = ("michigan", "nebraska", "oklahoma")
POLITICS = ("conservative", "moderate", "liberal")
# The politics article's names for the same three states.
_REGIONS = ("eastern", "western", "central")

COLUMNS = (
    Declared("sex", SEXES),
    Declared("age"),
    Declared("state", STATES, ("region",), tuple(zip(_REGIONS, STATES, strict=True))),
    Declared("income"),
    Declared("politics", POLITICS),
)
# The encoded layouts hold these columns divided by so much.
DIVISORS = {"age": 100, "income": 100_000}
