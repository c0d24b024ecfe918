"""Time calls on a noisy machine, and print Markdown tables."""

import time
from itertools import chain


def measure_best_seconds(calls, repeats=5):
    """Return the minimum time of each of `calls`, interleaved so that noise affects all equally."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(repeats):
        for name, call in calls.items():
            start_time = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start_time)
    return best


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(row)} |", flush=True)
