"""Runs work in threads, which pays for libraries that release the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice


def prefetch[T](items: Iterable[T]) -> Generator[T]:
    """Yields the items, while another thread makes the next one ahead of time."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as thread:
        # Each result is a list of one item, or an empty list at the end.
        upcoming: Future[list[T]] = thread.submit(list, islice(iterator, 1))
        while ready := upcoming.result():
            upcoming = thread.submit(list, islice(iterator, 1))
            yield ready.pop()


def parallel_map[T, U](
    work: Callable[[T], U], items: Iterable[T], threads: int
) -> Iterator[tuple[T, U]]:
    """Yields each item with `work(item)`, in order.

    Unlike a pool's `map`, it reads only eight items a thread ahead, so its memory is bounded.
    """
    with ThreadPoolExecutor(threads) as pool:
        submissions = ((item, pool.submit(work, item)) for item in items)
        running = deque(islice(submissions, 8 * threads))
        while running:
            running.extend(islice(submissions, 1))  # one in for each one out
            item, future = running.popleft()
            yield item, future.result()
