"""One record through a `Predictor`, and `people serve` under load, beside bare onnxruntime."""

import argparse
import asyncio
import json
import socket
import statistics
import subprocess
import sys
import time
import timeit
from contextlib import suppress

import polars as pl
import psutil
from harness import HERE, PEOPLE, existing, people, print_table, scratch_folder
from serving_peer import BareModel

import peoplecli

N_CLIENTS = 8


def one_record(names: list[str], records: dict[str, dict[str, object]]) -> None:
    """The bare call is given its arrays ready made, and the `Predictor` a dictionary."""
    lines = []
    for name in names:
        path, record = f"exports/{name}.onnx", records[name]
        predictor, bare = peoplecli.Predictor(path), BareModel(path)
        calls = [(predictor.predict, record), (bare.run, bare.feed(record))]
        rounds = [
            [timeit.timeit(lambda f=f, x=x: f(x), number=500) / 500 for f, x in calls]
            for _ in range(9)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        lines.append(
            [name, f"{ours * 1e6:.0f} µs", f"{theirs * 1e6:.0f} µs", f"{ours / theirs:.1f}"]
        )
    print_table(["one record", "Predictor", "bare onnxruntime", "ratio"], lines)


async def client(port: int, body: bytes, until: float) -> tuple[int, int]:
    """Answers and errors on one kept-alive connection."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n\r\n"
    answers = errors = 0
    while time.monotonic() < until:
        writer.write(head.encode() + body)
        headers = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
        answers += 1
        errors += not headers.startswith(b"http/1.1 200")
    writer.close()
    return answers, errors


async def load(port: int, body: bytes, seconds: float) -> tuple[int, int]:
    until = time.monotonic() + seconds
    counts = await asyncio.gather(*(client(port, body, until) for _ in range(N_CLIENTS)))
    return sum(answers for answers, _ in counts), sum(errors for _, errors in counts)


def under_load(
    command: list[object], body: bytes, seconds: float
) -> tuple[float, int, float, float]:
    """Requests a second, errors, and megabytes after a tenth of the time and at the end."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*map(str, command), str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                time.sleep(0.1)
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
            phases = [
                (
                    *asyncio.run(load(port, body, share * seconds)),
                    psutil.Process(server.pid).memory_info().rss,
                )
                for share in (0.1, 0.9)
            ]
        finally:
            server.terminate()
    answers, errors, memory = zip(*phases, strict=True)
    return sum(answers) / seconds, sum(errors), memory[0] / 1e6, memory[1] / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=existing, help="the folder that holds telco/train.tsv")
    parser.add_argument("--seconds", type=float, default=60, help="of load on each server")
    arguments = parser.parse_args()
    telco = arguments.tables / "telco" / "train.tsv"
    with scratch_folder():
        people("train", "gender")
        people("train", "telco", "--data", telco, "--target", "Churn")
        people("export", "onnx")
        records = {
            "telco": pl.read_csv(telco, separator="\t", null_values=" ").row(0, named=True),
            "gender": {"age": 30, "state": "oklahoma", "income": 40_000, "politics": "moderate"},
        }
        one_record(list(records), records)
        body, export = json.dumps(records["telco"]).encode(), "exports/telco.onnx"
        commands = {
            "people serve": [PEOPLE, "serve", export, "--port"],
            "Starlette around bare onnxruntime": [sys.executable, HERE / "serving_peer.py", export],
        }
        found = {name: under_load(own, body, arguments.seconds) for name, own in commands.items()}
    print_table(
        [
            f"{N_CLIENTS} clients, {arguments.seconds:g} s",
            "requests/s",
            "errors",
            "memory, early",
            "late",
        ],
        (
            [name, f"{rate:,.0f}", errors, f"{a:.0f} MB", f"{b:.0f} MB"]
            for name, (rate, errors, a, b) in found.items()
        ),
    )
    ours, theirs = (rate for rate, *_ in found.values())
    print(f"people serve answers {ours / theirs:.0%} as many requests.")


if __name__ == "__main__":
    main()
