"""Time and memory, as the benchmark measures them."""

import statistics
import threading
import time
from contextlib import contextmanager, suppress

import psutil


def seconds(work, rounds=1):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def in_turns(*works, rounds):
    """Each one's median. They take turns, since a shared machine's speed drifts."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


@contextmanager
def peak_memory():
    """The most that this process and all below it held at once, in GB. Shared pages count once."""
    done, samples = threading.Event(), [0]

    def held(process):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            return getattr(memory, "pss", memory.rss)
        return 0

    def sample():
        while not done.wait(2):
            with suppress(psutil.Error):
                family = [psutil.Process(), *psutil.Process().children(recursive=True)]
                samples.append(sum(map(held, family)))

    threading.Thread(target=sample).start()
    try:
        yield lambda: max(samples) / 1e9
    finally:
        done.set()
