"""The views of a table's columns and findings, of a model, and of its export."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from peoplecli.display.blocks import Blocks, Styled, TextTable
from peoplecli.display.results import direction_rows, parity_rows, rule_sentence
from peoplecli.messages import counted, percent, quoted

if TYPE_CHECKING:
    from peoplecli.api.models import ModelInfo
    from peoplecli.events import ColumnSummary
    from peoplecli.exporting.results import Export
    from peoplecli.inspection.findings import Finding, Inspection
    from peoplecli.model.model import Model

_MAX_BRIEF_COLUMNS = 30
# These have a place of their own, or are said by the rule or the command.
_NOT_FACTS = ("columns", "command", "example", "positive", "threshold", "costs", "seed", "recipe")


def columns_view(columns: Sequence["ColumnSummary"], *, brief: bool = False) -> Blocks:
    """How each column is read. A `brief` view has only the first of those that are used."""
    used = [column for column in columns if column.kind != "left out"]
    hidden = {column.name for column in used[_MAX_BRIEF_COLUMNS:]} if brief else set()
    shown = [column for column in columns if column.name not in hidden]
    rows = [[Styled(heading) for heading in ("column", "kind", "missing", "values")]]
    for column in shown:
        missing = percent(max(column.missing, 0.001)) if column.missing else ""
        cells = [column.name or "(no name)", column.kind, missing, column.detail]
        rows.append([Styled(cell, "dim" if column.kind == "left out" else "") for cell in cells])
    if any(column.missing for column in shown):
        yield TextTable(rows, "llrl")
    else:
        yield TextTable([[name, kind, detail] for name, kind, _, detail in rows], "l")
    if hidden:
        more = counted(len(hidden), "more column")
        yield Styled(f"It uses {more}. To see them all, run: people info NAME", "dim")


def inspection_view(inspection: "Inspection") -> Blocks:
    yield from columns_view(inspection.columns)
    size = f"{counted(inspection.rows, 'row')} and {counted(len(inspection.columns), 'column')}"
    if inspection.findings:
        yield Styled(f"{counted(len(inspection.findings), 'finding')} in {size}.", "bold")
    else:
        yield Styled(f"No findings in {size}.", "green")
    for finding in inspection.findings:
        yield Styled("")
        yield from finding_view(finding)


def finding_view(finding: "Finding") -> Blocks:
    yield Styled(finding.kind.replace("_", " ").capitalize(), "yellow")
    yield Styled(finding.cause)
    yield Styled(finding.hint)


def model_view(model: "Model") -> Blocks:
    rows = counted(model.card.training_rows, "row")
    yield Styled(f"{model.name} predicts {quoted(model.target)}, and learnt from {rows}", "bold")
    yield from columns_view(model.card.schema.describe(), brief=True)
    if model.run.test_rows:
        yield Styled("peoplecli.evaluate(model) shows how good it is.", "dim")


def info_view(model: "ModelInfo") -> Blocks:
    facts = {key: value for key, value in vars(model).items() if key not in _NOT_FACTS}
    facts["rule"] = rule_sentence(model)
    facts["operators"] = None
    if model.operators == "onnxruntime":
        facts["operators"] = "its text needs onnxruntime's own (com.microsoft)"
    rows = [[key.replace("_", " "), _format_fact(value)] for key, value in facts.items() if value]
    yield TextTable(rows, "l")
    yield from columns_view(model.columns)
    if model.command:
        yield Styled(f"command: {model.command}", wrap=False)


def models_view(models: Sequence["ModelInfo"]) -> Blocks:
    keys = ["name", "target", "network", "rows", "data", "export"]
    rows = [[_format_fact(getattr(model, key)) for key in keys] for model in models]
    yield TextTable([keys, *rows], "lllrl")


def _format_fact(value: object) -> str:
    if type(value) is int:
        return f"{value:,}"
    return ", ".join(value) if isinstance(value, list) else str(value or "")


def export_view(export: "Export", *, is_numeric: bool | None = None) -> Blocks:
    yield Styled(f"{export.name}: parity, or whether the export answers as PyTorch does", "bold")
    if is_numeric is not None:
        unit = "of the target's standard deviation" if is_numeric else "in any probability"
        yield Styled(f"They may differ by up to 1e-4 {unit}.", "dim")
    yield TextTable(parity_rows(export.checks), "llr")
    if export.directions:
        yield Styled("Whether the prediction moves only in the direction that you set", "bold")
        yield TextTable(direction_rows(export.directions), "llr")
    size = f" ({export.path.stat().st_size / 1000:,.0f} kB)" if export.path.exists() else ""
    yield Styled(f"Wrote {export.path}{size}.", "green", wrap=False)
