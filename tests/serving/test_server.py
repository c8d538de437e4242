"""A real server process on 127.0.0.1."""

import asyncio
import codecs
import gzip
import http.client
import ipaddress
import json
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

import peoplecli
from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.serving.batches import Answerer
from peoplecli.serving.page_files import in_page_words
from peoplecli.serving.payloads import with_omitted_keys
from peoplecli.serving.server import Service
from peoplecli.tables.writer import Destination
from tests.forecasting.panels import SERIES, cut, shops
from tests.schema.fitting import fitted
from tests.serving.client import ask, send, serving, serving_here
from tests.support import ROOT, customers, houses, ok, refused, save
from tests.tables.reading import texts

RECORD = {"age": 30, "spend": "$5,000", "city": "Paris", "active": True, "joined": None}


@pytest.fixture(scope="module")
def port(trained):
    with serving(trained / "exports" / "churn.onnx") as (_, port):
        yield port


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
        ("/score?name=a.csv", b"", 422, "a.csv is empty"),
        ("/score?name=a.xlsx", b"PK\x03\x04junk", 422, "a.xlsx is not a readable"),
        ("/score", b"a,b\n1,2\n", 422, "table lacks 5 columns"),
        ("/score?name=a.gz", gzip.compress(b"a", mtime=0), 415, "compressed"),
        ("/score?reasons=-1", b"a", 422, "from 0 up"),
        ("/score?nam=a", b"a", 422, '"nam"'),
        ("/", [], 422, "one record"),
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


def test_invocations_take_csv_as_a_file_is_read(port):
    frame, csv = customers(20, seed=2), {"Content-Type": "text/csv; charset=utf-8"}
    expected = ask(port, "/invocations", {"dataframe_records": frame.to_dicts()})
    assert ask(port, "/invocations", frame.to_pandas().to_csv().encode(), headers=csv) == expected
    whole = ask(port, "/invocations?reasons=1", frame.write_csv().encode(), headers=csv)[1]
    assert whole["predictions"][0].keys() == {"prediction", "probabilities", "reasons"}
    bad = frame.with_columns(age=pl.lit("4O")).write_csv().encode()
    status, answer = ask(port, "/invocations", bad, headers=csv)
    assert (status, answer["error"][:23]) == (422, 'The body, line 2: "age"')


def test_invocations_take_an_omitted_key_as_missing_unless_no_record_has_it(port):
    short = {key: value for key, value in RECORD.items() if key != "age"}
    shouted = {key.upper(): value for key, value in RECORD.items()}
    path = "/invocations?reasons=0"
    expected = ask(port, path, {"dataframe_records": [RECORD, RECORD | {"age": None}]})
    assert ask(port, path, {"dataframe_records": [shouted, short]}) == expected
    status, answer = ask(port, path, {"dataframe_records": [short, short]})
    assert (status, answer["column"]) == (422, "age")


def test_a_column_that_had_gaps_in_training_may_be_left_out_of_invocations():
    schema = fitted({"x": [None, *range(19)], "z": range(0, 40, 2)}).schema
    assert with_omitted_keys([{"z": 1}], schema) == ([{"z": 1, "x": None}], ["x"])


@pytest.mark.parametrize("classes", [[0, 1], [False, True], [0.5, 1.5], ["007", "1"]])
def test_invocations_give_classes_in_the_targets_type_and_name_ignored_params(trained, classes):
    predictor, notes = peoplecli.Predictor(trained / "exports" / "churn.onnx"), []
    target = replace(predictor.schema.target, classes=list(map(str, classes)), positive=None)
    predictor.schema = replace(predictor.schema, target=target)
    answerer = Answerer(predictor, None, notes.append)
    body = {"instances": customers(20).to_dicts(), "params": {"threshold": 0.2}}
    for _ in range(2):
        batch = answerer.answer_mlflow(json.dumps(body).encode(), {}, [])
    found = sorted(set(batch.body()["predictions"]))
    assert json.dumps(found) == json.dumps(classes)
    assert [note.text for note in notes] == batch.warnings
    assert '"threshold"' in notes[0].text


def scored_by(port, path, query=""):
    response, content = send(port, f"/score?name={quote(str(path))}{query}", path.read_bytes())
    assert response.status == 200, content
    return response.headers, content


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
def test_a_table_comes_back_as_score_would_write_it(home, port, suffix):
    path = Path(f"März.{suffix}")
    Destination(path).write(customers(30, seed=1).with_columns(note=pl.lit("=1+1")))
    headers, content = scored_by(port, path, "&reasons=1&coverage=0.9")
    assert headers.get_filename() == f"März.scored.{suffix}"
    assert headers["X-Rows"] == "30"
    flags = ["--keep-all", "--reasons", 1, "--coverage", 0.9]
    ok("score", "churn", path, *flags, "-o", f"expected.{suffix}")
    assert texts(save(f"found.{suffix}", content)) == texts(f"expected.{suffix}")


@pytest.mark.parametrize("media_type", ["application/vnd.apache.parquet", "application/json"])
def test_invocations_takes_parquet(port, media_type):
    rows = customers(5)
    rows.write_parquet("t.parquet")
    body = Path("t.parquet").read_bytes()
    _, found = send(port, "/invocations", body, headers={"Content-Type": media_type})
    _, expected = send(port, "/invocations", rows.write_csv(), headers={"Content-Type": "text/csv"})
    assert len(json.loads(found)["predictions"]) == 5
    assert found == expected


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
def test_a_scored_table_can_be_scored_again(port, suffix):
    path = Path(f"t.{suffix}")
    Destination(path, escape=False).write(customers(3).with_columns(city=pl.lit("-x")))
    first = save(f"first.{suffix}", scored_by(port, path, "&coverage=0.9")[1])
    headers, content = scored_by(port, first, "&coverage=0.9")
    assert texts(save(f"second.{suffix}", content)) == texts(first)
    unseen, replaced = json.loads(headers["X-Warnings"])
    assert 'such as "-x"' in unseen  # Without the apostrophe that the first scoring added.
    assert "scored before" in replaced


def test_the_pages_messages_name_no_option(port):
    no_header = customers(9).write_csv(include_header=False).encode()
    status, answer = ask(port, "/file?name=t.csv", no_header)
    assert status == 422
    assert answer["error"]["text"].endswith("One that is not known may be empty.")
    _, answer = ask(port, "/file?name=t.csv", customers(9).write_csv().encode("cp1252"))
    assert answer["warnings"][0]["text"] == (
        "t.csv was read as Windows-1252. "
        "If it is misread, save the file as an Excel workbook or as CSV UTF-8."
    )


def test_a_multipart_form_is_told_how_to_send_the_file(port):
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    response, content = send(port, "/score", b"--x\r\n\r\na,b\r\n--x--", headers=headers)
    assert (response.status, b"--data-binary" in content) == (415, True)


def test_a_european_csv_comes_back_as_its_spreadsheet_reads_it(port):
    text = customers(9).write_csv(separator=";", decimal_comma=True).replace("Paris", "Oslo")
    headers, content = scored_by(port, save("t.csv", text.encode("cp1252")))
    assert content.startswith(codecs.BOM_UTF8)
    found = pl.read_csv(content, separator=";", decimal_comma=True)
    assert (found["p_stay"].dtype, "Köln" in found["city"]) == (pl.Float64, True)
    assert [
        "t.csv was read as Windows-1252" in text or '"Oslo"' in text
        for text in json.loads(headers["X-Warnings"])
    ] == [True, True]


def test_a_tables_bad_rows_are_listed_by_line_under_its_own_name(port):
    ages = pl.Series(["30"] * 5 + ["4O"] * 25)
    body = customers(30).with_columns(age=ages).write_csv().encode()
    status, answer = ask(port, "/score?name=../a%0Ab.csv", body)
    assert (status, answer["line"], answer["column"], answer["bad_rows"]) == (422, 7, "age", 25)
    assert answer["error"] == '../a\\nb.csv, line 7: "age" needs a number but holds "4O".'
    assert [row["line"] for row in answer["rows"]] == list(range(7, 27))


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
    assert ask(port, "/score", iter(chunks))[0] == 413


def test_a_large_request_blocks_nothing_and_outlives_sigterm(price):
    frame = houses(2_000, seed=1)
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
    ok("decide", "churn", "--threshold", 0)
    with serving_here("churn") as port:
        answer = ask(port, "/predict", RECORD | {"spend": 90_000})[1]
    assert (answer["prediction"], answer["probabilities"]["stay"] < 0.5) == ("stay", True)


def test_a_taken_port_and_an_open_address_are_named(home, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused("serve", "churn", "--port", taken.getsockname()[1], saying="Cannot listen")
    servers = []
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: servers.append(server))
    assert "authentication" not in ok("serve", "churn", "--port", 0).err
    monkeypatch.setattr(ipaddress.IPv4Address, "is_loopback", False)
    assert "no authentication" in ok("serve", "churn", "--port", 0).err
    assert servers[0].config.timeout_keep_alive == 75


@pytest.mark.slow
def test_the_command_gives_a_forecasts_history_from_the_model_and_not_from_its_export():
    shutil.copytree(ROOT / "tests" / "fixtures" / "format5", ".", dirs_exist_ok=True)
    for model, has_history in {"loaves": True, "exports/loaves.onnx": False}.items():
        with serving(model) as (_, port):
            status, answer = ask(port, "/forecast", b"")
        assert status == 200
        assert bool(answer["series"][0].get("history")) == has_history


def test_each_series_has_its_own_history_with_its_gaps():
    is_gap = (pl.col("shop") == "s1") & (pl.col("t") == 40)
    has_ended = (pl.col("shop") == "s0") & (pl.col("t") > 20)
    rows, _ = cut(shops(48, n_shops=3).filter(~is_gap, ~has_ended), 0)
    model = peoplecli.train("m", rows, "sales", **SERIES, network="linear", epochs=2)
    with serving_here(model) as port:
        _, answer = ask(port, "/forecast?ahead=3", b"")
        _, late = ask(port, "/forecast?name=plan.csv", b"shop,date\ns2,2031-01-01\n")
        _, refusal = ask(port, "/forecast?ahead=200000", b"")
    assert [series["name"] for series in answer["series"]] == ["All 2 together", "s1", "s2"]
    for series in answer["series"][1:]:
        own = rows.filter(shop=series["name"]).select(pl.col("date").dt.to_string("%F"), "sales")
        sales = dict(own.rows())
        months = rows["date"].unique().sort().dt.to_string("%F").tail(24)
        assert dict(series["history"]) == pytest.approx({day: sales.get(day) for day in months})
    assert "history" not in late["series"][0]
    assert refusal["error"]["text"] == (
        "A forecast of 200,000 months runs past the year 9999. Ask for fewer periods."
    )


def test_the_page_still_says_to_correct_a_bad_cell(home):
    with pytest.raises(DataError) as refusal:
        peoplecli.predict("churn", save("plan.csv", customers(1).with_columns(age=pl.lit("x"))))
    assert "Correct it, or leave it empty" in in_page_words(refusal.value.message)
