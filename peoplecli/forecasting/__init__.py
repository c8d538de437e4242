"""The offset of a series: a blend of forecasting methods, which fills tables for the graph."""
