"""Preparing the next pieces of work, and storing the last, while the device is busy with this one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def ahead(prepare: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Like `map`, with the next two results being prepared on other threads."""
    with ThreadPoolExecutor(2) as pool:
        queue: deque[Future[B]] = deque()
        for item in items:
            queue.append(pool.submit(prepare, item))
            if len(queue) > 2:
                yield queue.popleft().result()
        yield from (future.result() for future in queue)


class Behind:
    """Does jobs in order on another thread. A caller that gets over two jobs ahead waits, and gets any error."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(1)
        self.jobs: deque[Future[object]] = deque()

    def do(self, job: Callable[[], object]) -> None:
        self.jobs.append(self.pool.submit(job))
        while len(self.jobs) > 2:
            self.jobs.popleft().result()

    def wait(self) -> None:
        while self.jobs:
            self.jobs.popleft().result()
