"""The real server on a loopback port, around a model that the test can hold up."""

import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from serving import request, served

from mcreason.common.errors import UserError
from mcreason.inference.server.config import ServerConfig, bind
from support import wait_until

GOOD = {"context": "It rains.", "question": "So?", "options": ["wet", "dry"]}


class HeldModel:
    def __init__(self):
        self.batches, self.go = [], threading.Event()
        self.go.set()

    def __call__(self, questions):
        self.batches.append([each.question for each in questions])
        self.go.wait()
        if "crash" in self.batches[-1]:
            raise RuntimeError(f"cannot read {questions}")
        if "refuse" in self.batches[-1]:
            raise UserError("it has too many tokens")
        return [{"id": each.id, "prediction": 0, "probabilities": [1.0, 0.0]} for each in questions]


@contextmanager
def running(**settings):
    model = HeldModel()
    with served(model, **settings) as port:
        try:
            yield model, port
        finally:
            model.go.set()


@pytest.fixture(scope="module")
def port():
    with running(max_body=2_000_000, max_questions=4) as (_, port):
        yield port


def ask(port, *texts, **options):
    return request(
        port, "/predict", {"questions": [GOOD | {"question": text, "id": text} for text in texts]}, **options
    )


def queue_behind_one(pool, model, port, *texts):
    model.go.clear()
    replies = [pool.submit(ask, port, "first")]
    wait_until(lambda: model.batches)
    replies += [pool.submit(ask, port, text) for text in texts]
    wait_until(lambda: f"mcreason_queued_questions {len(texts)}.0" in request(port, "/metrics")[1])
    return replies


def test_requests_that_wait_share_a_batch_and_a_full_queue_refuses():
    with ThreadPoolExecutor(6) as pool, running(max_questions=3, max_queue=4) as (model, port):
        replies = queue_behind_one(pool, model, port, *"abcd")
        assert ask(port, "e")[0] == 503 and request(port, "/health") == (200, {"status": "ok"})
        model.go.set()
        assert [reply.result()[1]["answers"][0]["id"] for reply in replies] == ["first", *"abcd"]
        assert list(map(len, model.batches)) == [1, 3, 1]
        metrics = request(port, "/metrics")[1]
        assert 'mcreason_requests_total{status="503"} 1.0' in metrics and "mcreason_questions_total 5.0" in metrics


def test_a_question_that_fails_harms_no_other_and_is_not_logged(caplog):
    with ThreadPoolExecutor(6) as pool, running() as (model, port):
        replies = queue_behind_one(pool, model, port, "a", "crash", "refuse", "b")
        model.go.set()
        assert [reply.result()[0] for reply in replies] == [200, 200, 500, 422, 200]
    assert "RuntimeError" in caplog.text and "It rains" not in caplog.text + str(replies[2].result())


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"options": ["one"]}, ["options"]),
        ({"options": ["x"] * 65}, ["options"]),
        ({"options": ["a", " "]}, ["options", 1]),
        ({"options": ["a", float("nan")]}, ["options", 1]),
        ({"options": "questions.csv"}, ["options"]),
        ({"context": "\ud800"}, ["context"]),
        ({"id": "\ud800"}, ["id"]),
        ({"context": "", "question": " "}, ["question"]),
        ({"context": "x" * 1_000_001}, ["context"]),
        ({"passage": "It rains."}, ["passage"]),
        ({"option_evidence": [["one"]]}, ["option_evidence"]),
    ],
)
def test_a_bad_question_is_named_with_its_field(port, change, field):
    status, reply = request(port, "/predict", {"questions": [GOOD, GOOD | change]})
    assert status == 422 and reply["detail"][0]["loc"] == ["body", "questions", 1, *field]
    assert "It rains" not in json.dumps(reply)


@pytest.mark.parametrize(
    "body",
    [
        {"questions": "exam.csv"},
        {"questions": ["exam.csv"]},
        {"questions": [GOOD], "model": "runs/other"},
        {"questions": [GOOD | {"\ud800": 1}]},
        b"{",
        b"",
        b"\xff\xfe\x00",
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_nothing_but_questions_is_taken(port, body):
    assert request(port, "/predict", body)[0] in (400, 422)


def test_what_data_show_prints_is_taken(port):
    asked = [GOOD | {"id": 7, "label": 1, "evidence": ["Rain is wet."], "option_evidence": [[], ["No."]]}, GOOD]
    assert [each["id"] for each in request(port, "/predict", {"questions": asked})[1]["answers"]] == ["7", "2"]
    assert request(port, "/predict", {"questions": []}) == (200, {"answers": []})
    assert "/predict" in request(port, "/openapi.json")[1]["paths"] and request(port, "/docs")[0] == 200


def test_too_much_gets_413(port):
    assert ask(port, *"abcd")[0] == 200 and ask(port, *"abcde")[0] == 413
    assert request(port, "/predict", {"questions": [{}] * 5})[0] == 413  # before any is validated
    assert request(port, "/predict", b"", {"Content-Length": "2000001"})[0] == 413  # before any of it is sent
    assert request(port, "/predict", iter([b" " * 100_000] * 21))[0] == 413


def test_a_stalled_upload_holds_its_place_only_for_a_while():
    with (
        running(max_requests=1, body_seconds=2) as (_, port),
        closing(http.client.HTTPConnection("127.0.0.1", port)) as stalled,
    ):
        stalled.request("POST", "/predict", b"{", {"Content-Length": "10"})
        assert stalled.getresponse().status == 408 and ask(port, "a")[0] == 200


def test_too_many_requests_at_once_get_503():
    with ThreadPoolExecutor(2) as pool, running(max_requests=2) as (model, port):
        queue_behind_one(pool, model, port, "a")
        assert ask(port, "b")[0] == 503


def test_a_token_guards_answers_and_metrics():
    with running(token="s3cret") as (model, port):
        for header in "", "Bearer wrong", "Basic s3cret", "Bearer é":
            assert ask(port, "a", headers={"Authorization": header})[0] == 401
        assert request(port, "/metrics")[0] == 401 and request(port, "/health")[0] == 200 and not model.batches
        assert ask(port, "a", headers={"Authorization": "Bearer s3cret", "Host": "exams.example"})[0] == 200


def test_without_a_token_only_loopback_is_served(port):
    assert ask(port, "a", headers={"Host": "exams.example"})[0] == 403
    assert ask(port, "a", headers={"Host": f"localhost:{port}"})[0] == 200
    for host in "0.0.0.0", "::", "", "192.0.2.1", "localhost.example":  # nothing is bound
        with pytest.raises(UserError, match="MCREASON_TOKEN"):
            ServerConfig(host, token="")
    assert "s3cret" not in repr(ServerConfig("0.0.0.0", token="s3cret"))


def test_a_port_in_use_is_refused(port):
    with pytest.raises(UserError, match="in use"):
        bind(ServerConfig(port=port))
