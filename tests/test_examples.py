"""The example for Node, up to the tensors that it hands to the runtime."""

import json
import os
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")

# The real package is too large to fetch in a test. This one returns its inputs as its outputs.
ECHO = """
export class Tensor { constructor(type, data) { this.data = data; } }
const inputMetadata = [{ name: "x", type: "float64" }, { name: "town", type: "string" }];
export const InferenceSession = { create: () => ({ inputMetadata, run: (inputs) => inputs }) };
"""


def run_example(records, zone="UTC"):
    (package := Path("node_modules/onnxruntime-web")).mkdir(parents=True)
    (package / "package.json").write_text('{"type": "module", "main": "index.js"}')
    (package / "index.js").write_text(ECHO)
    script = shutil.copy(ROOT / "docs" / "examples" / "score.mjs", ".")
    command = ["node", script, script, json.dumps(records)]
    return subprocess.run(command, env=os.environ | {"TZ": zone}, capture_output=True)


@pytest.mark.parametrize("zone", ["UTC", "America/Los_Angeles", "Asia/Kolkata"])
def test_dates_and_quoted_numbers_are_read_alike_in_any_zone(zone):
    noon = datetime(2024, 3, 10, 12, tzinfo=UTC).timestamp()
    expected = {
        "2024-03-10": noon - 43_200,
        "2024-03-10 12:00": noon,
        "2024-03-10T12:00:00.5": noon + 0.5,
        "2024-03-10T12:00:00+02:00": noon,
        "2024": 2024,
        " 81.5": 81.5,
        7: 7,
        "": None,
        None: None,
    }
    records = [{"x": value, "town": "Ko\u0308ln"} for value in expected]
    tensors = json.loads(run_example(records, zone).stdout)
    assert tensors == {"x": list(expected.values()), "town": ["K\xf6ln"] * len(expected)}


def test_a_date_that_could_be_misread_is_refused():
    done = run_example([{"x": "3/10/2024"}])
    assert (done.returncode, b"neither a plain number" in done.stderr) == (1, True)
