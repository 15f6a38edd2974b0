"""Dynamic batching: one thread runs the model, on all the requests that came while it was busy."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from mcreason.common.question import Question

Rows = list[dict[str, Any]]
AnswerBatch = Callable[[list[Question]], Rows]


class QueueFull(Exception):
    pass


class _Request(NamedTuple):
    questions: list[Question]
    future: Future[Rows]


class Batcher:
    """No request waits for company, so a lone one is answered at once."""

    def __init__(self, answer: AnswerBatch, max_batch: int, max_queue: int) -> None:
        self.answer, self.max_batch, self.max_queue = answer, max_batch, max_queue
        self.queued = 0
        """Questions, not requests."""
        self._requests: deque[_Request] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="batcher", daemon=True)
        self._thread.start()

    def submit(self, questions: list[Question]) -> Future[Rows]:
        request = _Request(questions, Future())
        with self._changed:
            if self.queued + len(questions) > self.max_queue:
                raise QueueFull
            self.queued += len(questions)
            self._requests.append(request)
            self._changed.notify()
        return request.future

    def close(self) -> None:
        """Answer what is queued, and end the thread."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while batch := self._take():
            self._run([request for request in batch if request.future.set_running_or_notify_cancel()])

    def _take(self) -> list[_Request]:
        """Wait for whole requests, in their order. There are none once it is closed."""
        batch: list[_Request] = []
        size = 0
        with self._changed:
            self._changed.wait_for(lambda: self._requests or self._closed)
            while self._requests and (not batch or size + len(self._requests[0].questions) <= self.max_batch):
                batch.append(self._requests.popleft())
                size += len(batch[-1].questions)
            self.queued -= size
        return batch

    def _run(self, batch: list[_Request]) -> None:
        """A batch that fails is run again request by request, so that only the one at fault gets the error."""
        try:
            rows = iter(self.answer([question for request in batch for question in request.questions]))
            results = [[next(rows) for _ in request.questions] for request in batch]
        except Exception as error:
            if len(batch) == 1:
                batch[0].future.set_exception(error)
                return
        else:
            for request, result in zip(batch, results, strict=True):
                request.future.set_result(result)
            return
        for request in batch:
            self._run([request])
