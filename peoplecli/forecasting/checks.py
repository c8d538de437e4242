"""Names that have moved, until their callers import them from there."""

from peoplecli.forecasting.panel import calendar_note as calendar_note
from peoplecli.schema.series import find_panel_key as find_panel_key
