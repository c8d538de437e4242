"""Sizes past which input is refused. docs/formats.md lists them."""

LINE_BYTES = 16 << 20
COLUMNS = 10_000
CLASSES = 1_000
WORKBOOK_BYTES = 1 << 30
SHEET_CELLS = 100_000_000
SHEET_ROWS = 1_048_575  # Excel's rows, less one for the header.
CELL_CHARACTERS = 32_767
DISTINCT_CATEGORIES = 100_000
SERIES_LEVELS = 200_000
TRANSFORMER_INPUTS = 512
REASONS = 100
REQUEST_BYTES = 16 << 20
RESPONSE_NUMBERS = 10_000_000
TARGET_SIZE = 1e150  # Its square is still finite.
TARGET_SPREAD = 1e-30  # Its export still passes parity.
WEIGHT_SIZE = 1e100
