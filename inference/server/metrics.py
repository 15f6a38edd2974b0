"""The server's Prometheus metrics. No label holds anything that a client wrote."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("mcreason_requests", "Requests to /predict", ["status"], registry=registry)
        self.seconds = Histogram("mcreason_request_seconds", "Time to answer a request to /predict", registry=registry)
        self.questions = Counter("mcreason_questions", "Questions that the model has read", registry=registry)
        self.abstained = Counter("mcreason_abstained", "Answers that are marked abstained", registry=registry)
        self.cut = Counter("mcreason_cut", "Questions that were cut to fit the model", registry=registry)
        self.queued = Gauge("mcreason_queued_questions", "Questions that wait for a batch", registry=registry)
        sizes = [2**power for power in range(9)]
        self.batches = Histogram("mcreason_batch_questions", "Questions in a batch", buckets=sizes, registry=registry)


class CountRequests:
    """ASGI middleware. It stands outside `Gate`, so that refusals count too."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.metrics.requests.labels(message["status"]).inc()
                if message["status"] == 200:
                    self.metrics.seconds.observe(time.perf_counter() - start)
            await send(message)

        await self.app(scope, receive, counting if scope.get("path") == "/predict" else send)
