"""Figures as the terminal and the report both write them."""

UNDEFINED = "n/a"


def percent(share: float | None) -> str:
    return UNDEFINED if share is None else f"{share:.1%}"


def decimal(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.3f}"


def percents(interval: tuple[float, float] | None) -> str:
    return "" if interval is None else f"{interval[0]:.1%} to {interval[1]:.1%}"


def decimals(interval: tuple[float, float] | None) -> str:
    return "" if interval is None else f"{interval[0]:.3f} to {interval[1]:.3f}"
