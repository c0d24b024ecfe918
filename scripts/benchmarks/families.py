"""Every family of trainers through every interface, and one large fit on one core and on all."""

import subprocess
import tempfile
import time
from functools import partial

from epochs import make_random_problem
from timing import measure_best_seconds, print_table

import lrtrain
from lrtrain.core.concurrency import count_available_cpus

FAMILIES = ("quickprop", "global-rprop", "scg", "lbfgs", "auto", "lm", "lm-bayes")
SIZES = {"tiny": ("xor", 1000), "usual": ("sincos", 1000), "ten times": ("sincos", 10_000)}
MAX_EVALS = 200
LARGE_SHAPES = [((64, 32, 10), 1792), ((48, 11, 13), 30_000), ((10, 20, 1), 100_000)]


def time_command(problem, trainer, replicas, *options):
    settings = {
        "problem": problem,
        "trainers": trainer,
        "replicas": replicas,
        "max_evals": MAX_EVALS,
    }
    with tempfile.NamedTemporaryFile("w") as study, tempfile.TemporaryDirectory() as directory:
        print(settings, file=study, flush=True)
        start_time = time.perf_counter()
        command = ["sweeps", "run", study.name, "--out", directory, "--no-track", *options]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start_time


def time_interfaces():
    for trainer in FAMILIES:
        row = [f"`{trainer}`"]
        for problem, replicas in SIZES.values():
            options = {
                "replicas": replicas,
                "max_evals": MAX_EVALS,
                "threads": count_available_cpus(),
            }
            train = partial(lrtrain.train, problem, trainer, **options)
            times = [*measure_best_seconds({"": train}, repeats=2).values()]
            times += [time_command(problem, trainer, replicas, *ray) for ray in ((), ("--ray",))]
            row.append(", ".join(f"{seconds:.2f}" for seconds in times))
        yield row


def time_single_fits():
    for shape, patterns in LARGE_SHAPES:
        problem = make_random_problem(shape, patterns, "tanh", "linear")
        for trainer, epochs in (("global-rprop", 2e9 / problem.weight_count / patterns), ("lm", 4)):
            train = partial(lrtrain.train, problem, trainer, replicas=1, max_epochs=int(epochs))
            calls = {
                threads: partial(train, threads=threads) for threads in (1, count_available_cpus())
            }
            assert len({call().weights.tobytes() for call in calls.values()}) == 1
            serial, parallel = measure_best_seconds(calls, repeats=3).values()
            name = f"{'-'.join(map(str, shape))} x {patterns}"
            yield [
                name,
                f"`{trainer}`",
                f"{serial:.3f}",
                f"{parallel:.3f}",
                f"{serial / parallel:.2f}x",
            ]


if __name__ == "__main__":
    header = ["network x patterns", "trainer", "one thread", "every core", "gain"]
    print_table("Seconds for one replica", header, list(time_single_fits()))
    title = f"Seconds through lrtrain.train, sweeps run and --ray, with max_evals {MAX_EVALS}"
    print_table(title, ["trainer", *SIZES], list(time_interfaces()))
