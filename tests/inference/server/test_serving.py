import http.client
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from serving import request, served

from mcreason.data.datasets import everyday, logic
from mcreason.inference.models import FoundModel
from mcreason.inference.server.serving import open_models
from support import MCREASON, background, command, json_lines, wait_until, write_questions

QUESTIONS = [*logic.generate("dev", 8), *everyday.generate("dev", 8)]


def assert_serves_as_predict(port, expected):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda each: request(port, "/predict", {"questions": [each.to_json()]}), QUESTIONS))
    for (status, reply), row in zip(replies, expected, strict=True):
        assert status == 200
        assert reply["answers"] == [row | {"probabilities": pytest.approx(row["probabilities"], abs=1e-4)}]


def serving(model):
    return served(open_models([FoundModel(model)]))


def predicted(model, tmp_path, *flags):
    return json_lines(command("predict", model, write_questions(tmp_path / "questions.jsonl", QUESTIONS), *flags))


@pytest.mark.parametrize("kind", ["plain", "dagatn", "nli-deberta-v2", "gpt2"])
def test_eight_clients_get_what_predict_gives(trained, backbone, tmp_path, kind):
    model = trained(kind) if kind in ("plain", "dagatn") else backbone(kind)
    with serving(model) as port:
        assert_serves_as_predict(port, predicted(model, tmp_path))


def test_cegi_is_served_with_its_evidence_and_stores_none(cegi_job, tmp_path, monkeypatch):
    cegi_job.train()
    expected = predicted(cegi_job.folder, tmp_path)
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "cache"))
    with serving(cegi_job.folder) as port:
        assert_serves_as_predict(port, expected)
    assert not list(Path(os.environ["MCREASON_CACHE"]).glob("evidence/*"))


def test_on_a_gpu(trained, gpu, tmp_path):
    """The stand-in belongs to one thread, so the batcher's is left out."""
    model = trained("dagatn")
    with gpu():
        (row,) = open_models([FoundModel(model)])(QUESTIONS[:1])
    assert row["probabilities"] == pytest.approx(predicted(model, tmp_path)[0]["probabilities"], abs=0.05)


@pytest.mark.slow
def test_the_command_abstains_logs_no_question_and_finishes_its_requests_on_sigterm(trained, tmp_path):
    held_out = write_questions(tmp_path / "held-out.jsonl", logic.generate("dev", 60))
    flags, log = ["--target-accuracy", "0.02", "--held-out", held_out], tmp_path / "log"
    expected = predicted(trained(), tmp_path, *flags)
    with background([*MCREASON, "serve", trained(), "--port", 0, *flags], log) as process:
        wait_until(lambda: "/docs" in log.read_text(), process)
        port = int(re.search(r"127\.0\.0\.1:(\d+)", log.read_text())[1])
        assert_serves_as_predict(port, expected)
        body = json.dumps({"questions": [each.to_json() for each in QUESTIONS]}).encode()
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as unfinished:
            headers = {"Content-Length": str(len(body)), "Content-Type": "application/json"}
            unfinished.request("POST", "/predict", body[:10], headers)
            assert request(port, "/health")[0] == 200
            process.send_signal(signal.SIGTERM)
            with pytest.raises(ConnectionError):
                wait_until(lambda: not request(port, "/health"))
            unfinished.send(body[10:])
            assert len(json.load(unfinished.getresponse())["answers"]) == len(QUESTIONS)
        assert process.wait(60) == 0
    assert not any(each.options[0] in log.read_text() for each in QUESTIONS[:8])
