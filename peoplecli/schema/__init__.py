"""The one way from a table's cells to arrays.

Training loads the cells (`cells`), infers a `TableSchema` (`infer`), and reads a `Dataset` through
it (`dataset`). Each split then fits a `Schema`, which adds levels and ranges and is stored with the
model (`schema`). Scoring and evaluating read `Rows` through that, block by block (`read`). On both
routes, `Notation.parse` turns cells into floats and `Column.encode` into model inputs.
"""
