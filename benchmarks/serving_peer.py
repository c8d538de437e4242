"""What `serving.py` measures against: Starlette around an export, with no check of any value."""

import json
import os
import sys
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route


class BareModel:
    def __init__(self, path: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options)
        self._types = {
            each.name: object if each.type == "tensor(string)" else float
            for each in self._session.get_inputs()
        }
        self.classes = json.loads(self._session.get_modelmeta().custom_metadata_map["classes"])

    def feed(self, record: dict[str, Any]) -> dict[str, Any]:
        return {name: np.array([record[name]], dtype) for name, dtype in self._types.items()}

    def run(self, feed: dict[str, Any]) -> list[Any]:
        return self._session.run(None, feed)


def main(path: str, port: str) -> None:
    model = BareModel(path)

    async def predict(request: Request) -> JSONResponse:
        labels, probabilities = model.run(model.feed(await request.json()))
        shares = dict(zip(model.classes, probabilities[0].tolist(), strict=True))
        return JSONResponse({"prediction": labels[0], "probabilities": shares})

    app = Starlette(routes=[Route("/predict", predict, methods=["POST"])])
    uvicorn.run(app, port=int(port), log_level="error", access_log=False, proxy_headers=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
