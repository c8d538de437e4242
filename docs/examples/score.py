"""Scores two people with an export and nothing of this project: python score.py gender.onnx"""

import json
import os
import sys

# onnxruntime reports usage to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
columns = {
    "age": np.array([30, np.nan]),
    "state": np.array(["oklahoma", "Michigan"], dtype=object),
    "income": np.array([40_000.0, 71_000.0]),
    "politics": np.array(["moderate", ""], dtype=object),
}
label, probabilities = session.run(["label", "probabilities"], columns)
print(json.dumps({"label": label.tolist(), "probabilities": probabilities.ravel().tolist()}))
