"""Scripts rely on the keys of every `--json`, so they are snapshotted. A key is never removed."""

import json
from pathlib import Path

import pytest

from tests.support import ok

SNAPSHOT = json.loads(Path(__file__).with_name("json_keys.json").read_text())
# Objects whose keys are the user's own classes or columns.
_OPEN = ("probabilities.", "contributions.", "values.", "words.", "classes.", "costs.")
_OPEN += ("example.inputs.", "example.outputs.")
# Lists that may be empty for these models, and then show no keys.
_OPTIONAL = ("segments.", "directions.")
COMMANDS = {
    "train": "train m --data customers.csv --target churn --network linear --epochs 2",
    "eval": "eval churn --by city",
    "export": "export onnx politics",
    "predict": "predict churn age=30 spend= city= active=no joined= --explain --coverage 0.9",
    "info": "info churn",
    "compare": "compare churn --network linear --network mlp --folds 2 --repeats 1",
    "decide": "decide churn --cost stay=2",
    "score": "score churn customers.csv -o out.tsv",
    "inspect": "inspect customers.csv customers.csv --target churn",
    "effects": "effects churn age",
    "eval of a number": "eval price --data houses.csv",
}


def keys(value, path=""):
    if isinstance(value, list):
        return {key for each in value for key in keys(each, path)}
    if not isinstance(value, dict) or path.endswith(_OPEN):
        return set()
    return {k for key, each in value.items() for k in {path + key, *keys(each, f"{path}{key}.")}}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_keys_are_those_released(home, price, command):
    found = keys(ok(*COMMANDS[command].split(), "--json").json)
    expected = {key for line in SNAPSHOT[command].values() for key in line.split()}
    absent = tuple(start for start in _OPTIONAL if not any(k.startswith(start) for k in found))
    assert found == {key for key in expected if not key.startswith(absent)}
