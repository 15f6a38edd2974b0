"""Loading the models, and running the server until a signal stops it."""

import logging
import signal
import socket
from collections.abc import Callable, Sequence

import uvicorn

from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.inference import answering
from mcreason.inference.models import FoundModel, scoring_of, threshold_of
from mcreason.inference.predictions import json_row
from mcreason.inference.server.app import create_app
from mcreason.inference.server.batcher import AnswerBatch, Rows
from mcreason.inference.server.config import ServerConfig
from mcreason.modeling.evidence.generation.text_cache import uncached

log = logging.getLogger(__name__)

_WARM_UP = Question("warm-up", "It rains.", "What is the street like?", ("wet", "dry"))


def open_models(models: Sequence[FoundModel]) -> AnswerBatch:
    """Return what gives `mcreason predict`'s rows. It has answered once, so all that it needs is loaded."""
    group = Group()
    answerers = [model.open(group) for model in models]
    scoring = scoring_of(models)

    def answers(questions: Sequence[Question]) -> list[answering.Answer]:
        with uncached():  # generated evidence tells of the questions, and would fill the disk
            return list(answering.averaged([answerer.answer(questions) for answerer in answerers]))

    threshold = threshold_of(models, answers)
    answers([_WARM_UP])

    def answer(questions: list[Question]) -> Rows:
        return [json_row(each.judged(threshold), scoring) for each in answers(questions)]

    return answer


def serve(
    models: Sequence[FoundModel], config: ServerConfig, listener: socket.socket, announce: Callable[[str], None]
) -> None:
    """`announce` gets the address once it takes connections. After SIGTERM, requests in flight are answered."""
    logging.getLogger(answering.__name__).setLevel(logging.ERROR)  # it sums up a file, and here would every batch
    app = create_app(open_models(models), config)
    server = uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning", ws="none"))
    for number in signal.SIGINT, signal.SIGTERM:  # uvicorn raises the signal again once it has stopped
        signal.signal(number, server.handle_exit)
    listener.listen(server.config.backlog)
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    log.info("Serving POST %s/predict. Its OpenAPI page is %s/docs", url, url)
    announce(url)
    server.run([listener])
