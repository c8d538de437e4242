"""What `scoring.py` measures `people score` against. Each command is a process of its own."""

import sys

CLASSES = {"gender": ["male", "female"], "politics": ["conservative", "moderate", "liberal"]}
FEATURES = {"gender": slice(1, 9), "politics": slice(0, 6)}
BATCH = 8_192


def export(task: str) -> None:
    """The task's network as one would first write it, through `torch.onnx.export` as it comes.

    Its weights are untrained, which does not change its speed.
    """
    import torch
    from torch import nn

    class Gender(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight, self.bias = (
                nn.Parameter(torch.randn(8, 4)),
                nn.Parameter(torch.randn(8, 4)),
            )
            layer = nn.TransformerEncoderLayer(4, 2, 10, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2)
            self.head = nn.Sequential(nn.Linear(32, 10), nn.Tanh(), nn.Linear(10, 1), nn.Sigmoid())

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            female = self.head(self.encoder(x[:, :, None] * self.weight + self.bias).flatten(1))
            return torch.cat([1 - female, female], dim=1)

    politics = nn.Sequential(
        nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 10), nn.Tanh(), nn.Linear(10, 3), nn.Softmax(1)
    )
    network, width = (Gender(), 8) if task == "gender" else (politics, 6)
    shapes = ({0: torch.export.Dim("N")},)
    example = (torch.zeros(2, width),)
    torch.onnx.export(
        network.eval(), example, f"{task}.stock.onnx", input_names=["x"], dynamic_shapes=shapes
    )


def with_pandas(task: str, source: str, output: str) -> None:
    import numpy as np
    import onnxruntime
    import pandas as pd

    x = pd.read_csv(source, sep="\t", header=None).iloc[:, FEATURES[task]].to_numpy(np.float32)
    session = onnxruntime.InferenceSession(f"{task}.stock.onnx")
    batches = (x[start : start + BATCH] for start in range(0, len(x), BATCH))
    p = np.concatenate([session.run(None, {"x": batch})[0] for batch in batches])
    scored = pd.DataFrame(p, columns=[f"p_{label}" for label in CLASSES[task]])
    scored.insert(0, "prediction", np.array(CLASSES[task])[p.argmax(axis=1)])
    scored.to_csv(output, sep="\t", index=False)


def polars_alone(task: str, source: str, output: str) -> None:
    """Reads the file and writes a label and full-length probabilities, with no model or check."""
    import polars as pl

    rows = pl.read_csv(source, separator="\t", has_header=False)
    label = pl.Series(CLASSES[task]).gather(rows[:, 0])
    shares = {
        f"p_{name}": (rows[:, 5] / (1.1 + at)).cast(pl.Float32)
        for at, name in enumerate(CLASSES[task])
    }
    pl.DataFrame({"prediction": label, **shares}).write_csv(output, separator="\t")


if __name__ == "__main__":
    {"export": export, "pandas": with_pandas, "polars": polars_alone}[sys.argv[1]](*sys.argv[2:])
