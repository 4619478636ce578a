"""A method's figures as the cells of a table."""

from collections.abc import Mapping
from typing import Any

COLUMNS = ("Gain", "Bias", "Variance", "Tokens per batch")


def cells(figures: Mapping[str, Any]) -> list[str]:
    """For the fields of a `Figures`, with one standard error."""
    gain = bias = variance = "unresolved"
    if figures["gain"] is not None:
        gain = "{gain:.4f} ± {gain_stderr:.4f}".format_map(figures)
    if figures["bias"] is not None:
        bias = "{bias:.3f} ± {bias_stderr:.3f}".format_map(figures)
        variance = "{variance:.1f}".format_map(figures)
    return [gain, bias, variance, f"{figures['tokens']:,.0f}"]
