"""The HTTP routes. Nothing here logs a question, or repeats one in an error."""

import asyncio
import logging
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from mcreason import __version__
from mcreason.common.errors import DamagedFile, OutOfMemory, UserError
from mcreason.common.question import Question
from mcreason.inference.server.batcher import AnswerBatch, Batcher, QueueFull, Rows
from mcreason.inference.server.config import ServerConfig
from mcreason.inference.server.gate import Gate, busy
from mcreason.inference.server.metrics import CountRequests, Metrics
from mcreason.inference.server.schemas import PredictRequest, PredictResponse

log = logging.getLogger(__name__)

MAX_ERRORS = 20


def create_app(answer: AnswerBatch, config: ServerConfig) -> FastAPI:
    """`answer` gives a row for each question. Only one thread calls it."""
    metrics = Metrics()

    def counted(questions: list[Question]) -> Rows:
        rows = answer(questions)
        metrics.batches.observe(len(rows))
        metrics.questions.inc(len(rows))
        metrics.abstained.inc(sum(bool(row.get("abstained")) for row in rows))
        metrics.cut.inc(sum(bool(row.get("cut")) for row in rows))
        return rows

    batcher = Batcher(counted, config.max_questions, config.max_queue)
    metrics.queued.set_function(lambda: batcher.queued)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        batcher.close()

    app = FastAPI(title="mcreason", version=__version__, lifespan=lifespan, redoc_url=None)
    app.add_middleware(Gate, config=config)
    app.add_middleware(CountRequests, metrics=metrics)
    secured = [Depends(HTTPBearer())] if config.token else []  # for the OpenAPI page: `Gate` checks the token

    async def check_count(request: Request) -> None:
        """As a dependency it runs before any question is validated. FastAPI has parsed the body, or will refuse it."""
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            questions = (await request.json())["questions"]
            if isinstance(questions, list) and len(questions) > config.max_questions:
                raise HTTPException(413, f"{len(questions)} questions are over the limit of {config.max_questions}")

    @app.post(
        "/predict",
        response_model=PredictResponse,
        dependencies=[*secured, Depends(check_count)],
        responses={
            413: {"description": f"Over {config.max_body:,} bytes, or over {config.max_questions} questions"},
            503: {"description": "The queue is full"},
        },
    )
    async def predict(body: PredictRequest) -> Response:
        """Answer multiple-choice questions, in their order."""
        questions = [each.to_question(number) for number, each in enumerate(body.questions, 1)]
        try:
            return JSONResponse({"answers": await asyncio.wrap_future(batcher.submit(questions))})
        except Exception as error:
            raise _refusal(error) from None

    @app.get("/health")
    async def health() -> dict[str, str]:
        """The server listens only once its model has answered."""
        return {"status": "ok"}

    @app.get("/metrics", dependencies=secured, response_class=Response)
    async def prometheus() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        """FastAPI's own reply repeats the input, and fails on one that JSON cannot hold."""
        problems = [{key: each[key] for key in ("loc", "msg", "type")} for each in error.errors()[:MAX_ERRORS]]
        if isinstance(error.body, bytes):
            problems[0]["msg"] = "send JSON, with the header Content-Type: application/json"
        return JSONResponse({"detail": problems}, 422)

    return app


def _refusal(error: Exception) -> Exception:
    if isinstance(error, QueueFull):
        return busy()
    if isinstance(error, OutOfMemory):
        return HTTPException(503, str(error))
    if isinstance(error, UserError) and not isinstance(error, DamagedFile):
        return RequestValidationError([{"loc": ["body", "questions"], "msg": str(error), "type": "value_error"}])
    # The error's own text may quote the question.
    log.error("answering failed with %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return HTTPException(500, "the model failed on this request")
