"""Builds an export, checks it, and only then writes it."""

from pathlib import Path

import onnx

from peoplecli.errors import ModelError
from peoplecli.events import Advance, Note, Progress
from peoplecli.exporting.core import core_graph
from peoplecli.exporting.graph import public_graph
from peoplecli.exporting.parity import check_parity
from peoplecli.exporting.results import TOLERANCE, Export
from peoplecli.files import write_bytes
from peoplecli.messages import quoted
from peoplecli.model.trained import Model
from peoplecli.networks.engine import TorchEngine
from peoplecli.scoring.runtime import OnnxEngine


def build_export(model: Model) -> OnnxEngine:
    card, classifier = model.contents.card, TorchEngine(model).classifier
    graph = public_graph(core_graph(classifier, card.schema), card, classifier.rows_per_run)
    onnx.checker.check_model(graph, full_check=True)
    return OnnxEngine(graph.SerializeToString(), f"The export of {quoted(model.name)}")


def export_model(model: Model, path: Path, progress: Progress) -> Export:
    progress(Advance(f"Exporting {model.name}", 0, None))
    export = build_export(model)
    checks = check_parity(model, export)
    difference = max(check.max_abs_diff for check in checks)
    mismatches = sum(check.label_mismatches for check in checks)
    if not all(check.passed for check in checks):
        raise ModelError(
            f"The export of {quoted(model.name)} failed parity: probabilities differ from "
            f"PyTorch's by up to {difference:.2g} (the limit is {TOLERANCE:g}), and {mismatches} "
            f"labels differ. {path} was not written. Retrain, or score with --engine torch."
        )
    rows = {check.kind: check.rows for check in checks}
    if "real" not in rows:
        text = "The training rows cannot be read again, so parity was checked on made-up rows."
        progress(Note(text, warning=True))
    write_bytes(path, export.content)
    return Export(
        name=model.name,
        path=path,
        rows_checked=sum(rows.values()),
        max_abs_diff=difference,
        label_mismatches=mismatches,
        checks=checks,
    )
