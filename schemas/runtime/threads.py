"""Work in threads, for libraries that release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def prefetch(items: Iterable[T]) -> Iterator[T]:
    """Another thread makes the next item while the caller works on this one."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as thread:
        coming: Future[list[T]] = thread.submit(list, islice(iterator, 1))
        while ready := coming.result():
            coming = thread.submit(list, islice(iterator, 1))
            yield ready.pop()


def parallel_map(work: Callable[[T], U], items: Iterable[T], threads: int) -> Iterator[tuple[T, U]]:
    """Each item with its result, in order. Unlike a pool's `map`, it holds only a few at once."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[tuple[T, Future[U]]] = deque()
        for item in items:
            running.append((item, pool.submit(work, item)))
            if len(running) > 8 * threads:
                item, result = running.popleft()
                yield item, result.result()
        for item, result in running:
            yield item, result.result()
