"""A real server process on 127.0.0.1."""

import asyncio
import gzip
import http.client
import json
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest

import peoplecli
from peoplecli import limits
from peoplecli.inference.service import Service
from tests.support import customers, houses, ok, refused, save, spawn

RECORD = {"age": 30, "spend": "$5,000", "city": "Paris", "active": True, "joined": None}


@contextmanager
def serving(*arguments):
    with spawn("serve", *arguments, "--port", 0, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            yield process, int(re.search(r"127\.0\.0\.1:(\d+)", line)[1])
        finally:
            process.kill()


@pytest.fixture(scope="module")
def port(trained):
    with serving(trained / "exports" / "churn.onnx") as (_, port):
        yield port


def ask(port, path, body=None, **options):
    body = json.dumps(body) if isinstance(body, dict | list | int) else body
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", path, body, **options)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def test_gives_the_batch_scores(home, port):
    frame = customers(300, seed=1)
    scored = ok("score", "churn", save("t.csv", frame), "--coverage", 0.9, "--reasons", 2)
    status, answers = ask(port, "/predict?coverage=0.9&reasons=2", frame.to_dicts())
    assert status == 200
    found = np.array([list(each["probabilities"].values()) for each in answers], np.float32)
    assert np.array_equal(found, scored.probabilities.astype(np.float32))
    for answer, row in zip(answers, scored.table.iter_rows(named=True), strict=True):
        assert answer["prediction"] == row["prediction"]
        assert "|".join(answer["prediction_set"]) == (row["prediction_set"] or "")
        assert answer["reasons"] == [row[key] for key in ("reason_1", "reason_2") if row[key]]


def test_answers_in_kind_with_each_records_warnings(port):
    assert ask(port, "/predict", RECORD)[1].keys() == {"prediction", "probabilities", "warnings"}
    assert ask(port, "/predict", []) == (200, [])
    _, answers = ask(port, "/predict", [RECORD, RECORD | {"city": "Oslo", "age": 400}])
    assert [[text.split('"')[1] for text in a["warnings"]] for a in answers] == [
        [],
        ["age", "city"],
    ]


def test_health_and_openapi_describe_this_model(trained, port):
    fingerprint = peoplecli.info("churn", home=trained).fingerprint
    assert ask(port, "/health") == (
        200,
        {"status": "ok", "name": "churn", "fingerprint": fingerprint},
    )
    record = ask(port, "/openapi.json")[1]["components"]["schemas"]["Record"]
    assert record["required"] == list(RECORD)
    assert "Paris" in record["properties"]["city"]["examples"]


def test_a_bad_record_gets_its_position_column_and_cause(port):
    status, answer = ask(port, "/predict", [RECORD, RECORD | {"age": "4O"}])
    assert (status, answer["position"], answer["column"]) == (422, 1, "age")
    assert answer["cause"] == 'needs a number but holds "4O".'


@pytest.mark.parametrize(
    ("path", "body", "status", "saying"),
    [
        ("/predict", b"age=30", 400, "JSON"),
        ("/predict", b"", 400, "JSON"),
        ("/predict", b'{"city": "\xff"}', 400, "JSON"),
        ("/predict", b"[" * 100_000, 400, "JSON"),
        ("/predict", 7, 422, "must map"),
        ("/predict", RECORD | {"age": 10**400}, 422, '"age"'),
        ("/predict?reasons=many", RECORD, 422, "whole number"),
        ("/predict?reasons=-1", RECORD, 422, "from 0 up"),
        ("/predict?coverage=2", RECORD, 422, "between 0 and 1"),
        ("/predict?reason=1", RECORD, 422, '"reason"'),
        ("/predict?coverage=0.999", RECORD, 422, "coverage=0.999 needs"),
        ("/predict?reasons=1&reasons=2", RECORD, 422, "twice"),
        ("/predict?reasons=1", [{}] * 9_981, 413, "limited to 9,980 records"),
        ("/predict", json.dumps(RECORD)[:-1] + ', "age": 3}', 422, '"age" is given twice'),
        ("/predict", '[{}, {"a": {"b": 1, "b": 2}}]', 422, 'Record 1, counting from 0: "a.b"'),
        ("/predict", RECORD | {"Age ": 3}, 422, '"Age " is given twice'),
        ("/predict", gzip.compress(b"[]", mtime=0), 415, "compressed"),
        ("/predict", b"age,spend\n30,5\n", 415, "CSV"),
        ("/invocations", RECORD, 400, "dataframe_split"),
        ("/invocations", {"inputs": [], "instances": []}, 400, "exactly one"),
        ("/invocations", {"dataframe_split": []}, 400, '"columns" and "data"'),
        ("/invocations", {"inputs": [[1, 2], [3, 4]]}, 422, "2 values for the columns"),
        ("/invocations", {"inputs": {"a": [1], "b": []}}, 422, "differ in length"),
        ("/invocations", '{"inputs": {"a": [1], "a": [2]}}', 422, "twice"),
        ("/invocations", {"dataframe_split": {"columns": ["a", "a"], "data": []}}, 422, "twice"),
        ("/predict", None, 405, "Not Allowed"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_are_refused_clearly(port, path, body, status, saying):
    found, answer = ask(port, path, body)
    assert (found, saying in answer["error"]) == (status, True), answer


def test_a_declared_format_is_refused_only_if_it_is_not_json(port):
    assert ask(port, "/predict", b"<a/>", headers={"Content-Type": "text/xml"})[0] == 415
    assert ask(port, "/predict", b"[]", headers={"Content-Encoding": "br"})[0] == 415
    assert ask(port, "/predict", b"[]", headers={"Content-Type": "text/csv"})[0] == 200


def test_mlflows_bodies_give_the_answers_of_predict(port):
    frame = customers(20, seed=2).drop("id", "churn").to_pandas()
    frame.loc[0, "spend"] = np.nan  # Python's clients write this as NaN.
    records = json.loads(frame.to_json(orient="records"))
    answers = ask(port, "/predict?reasons=1", records)[1]
    labels = [each["prediction"] for each in answers]
    assert set(labels) == {"leave", "stay"}
    for body in (
        {"dataframe_split": frame.iloc[:, ::-1].to_dict(orient="split")},
        {"dataframe_records": frame.to_dict(orient="records")},
        {"instances": records},
        {"inputs": frame.to_numpy().tolist()},
        {"inputs": frame.to_dict(orient="list"), "params": {"max_answer_len": 10}},
        records,
    ):
        found = ask(port, "/invocations", body, headers={"Content-Type": "application/json;"})
        assert found == (200, {"predictions": labels})
    asked = {"instances": records, "params": {"reasons": 1}}
    assert ask(port, "/invocations", asked) == (200, {"predictions": answers})


def test_every_answer_names_the_model(trained, port):
    fingerprint = peoplecli.info("churn", home=trained).fingerprint
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        for *request, status in [
            ("GET", "/ping", None, 200),
            ("POST", "/predict", json.dumps(RECORD), 200),
            ("POST", "/invocations", "{", 400),
            ("GET", "/absent", None, 404),
        ]:
            connection.request(*request)
            with connection.getresponse() as response:
                response.read()
                assert (response.status, response.headers["X-Model-Fingerprint"]) == (
                    status,
                    fingerprint,
                )


def test_work_for_a_client_that_has_gone_is_dropped(trained):
    """The application is called as uvicorn calls it, with a client that leaves mid-answer."""
    predictor, explained = peoplecli.Predictor(trained / "exports" / "churn.onnx"), []
    strongest = predictor.reasons.strongest

    def counting(rows, *arguments):
        explained.append(len(rows))
        return strongest(rows, *arguments)

    predictor.reasons.strongest = counting
    messages = [{"type": "http.request", "body": json.dumps([RECORD] * 9_000).encode()}]

    async def receive():
        while not messages and not explained:
            await asyncio.sleep(0.001)
        return messages.pop() if messages else {"type": "http.disconnect"}

    async def call(app):
        scope = {"type": "http", "method": "POST", "path": "/predict", "headers": []}
        await app(scope | {"query_string": b"reasons=1"}, receive, lambda sent: asyncio.sleep(0))
        while len(asyncio.all_tasks()) > 1:
            await asyncio.sleep(0.001)

    with ThreadPoolExecutor(1) as pool:
        asyncio.run(call(Service(predictor, None, pool).app()))
    assert 0 < sum(explained) < 3_000


def test_an_oversized_body_is_refused_with_or_without_a_length(port):
    chunks = [b" " * (1 << 20)] * (limits.REQUEST_BYTES >> 20) + [b"[]"]
    assert ask(port, "/predict", b"".join(chunks))[0] == 413
    assert ask(port, "/predict", iter(chunks))[0] == 413


def test_a_large_request_blocks_nothing_and_outlives_sigterm(price):
    frame = houses(6_000, seed=1)
    expected = peoplecli.predict("price", frame).values
    with serving("price") as (process, port), ThreadPoolExecutor(1) as pool:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as large:
            large.request("POST", "/predict?reasons=2", json.dumps(frame.to_dicts()))
            response = pool.submit(large.getresponse)
            time.sleep(0.1)
            assert ask(port, "/health")[0] == 200
            assert not response.done()
            process.send_signal(signal.SIGTERM)
            answers = json.loads(response.result().read())
        assert process.wait(30) == 0
    assert [each["prediction"] for each in answers] == pytest.approx(expected, rel=1e-6)


def test_follows_the_stored_decision(home):
    ok("train", "churn", "--data", "customers.csv", "--target", "churn", "--network", "linear")
    ok("decide", "churn", "--threshold", 0)
    ok("export", "onnx", "churn")
    with serving("churn") as (_, port):
        answer = ask(port, "/predict", RECORD | {"spend": 90_000})[1]
    assert (answer["prediction"], answer["probabilities"]["stay"] < 0.5) == ("stay", True)


def test_a_taken_port_and_an_open_address_are_named(home, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused("serve", "churn", "--port", taken.getsockname()[1], saying="Cannot listen")
    servers = []
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: servers.append(server))
    assert "authentication" not in ok("serve", "churn", "--port", 0).err
    assert "no authentication" in ok("serve", "churn", "--port", 0, "--host", "0.0.0.0").err
    assert servers[0].config.timeout_keep_alive == 75
