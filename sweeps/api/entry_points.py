"""`run`: planning a study, running it and tracking it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from sweeps.api.results import Results
from sweeps.api.runner import FailedRunsFault, get_output_directory, run_plan
from sweeps.api.tracking.syncing import StudyTracker
from sweeps.study.loading import Plan, StudySource, plan_study


def run(
    study: StudySource,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    ray: bool | str = False,
    track: bool = True,
    quiet: bool = False,
    force: bool = False,
    reuse_stale: bool = False,
) -> Results:
    """Run a study, computing only the replicas that `out` lacks.

    Args:
        study: The path of a study file, the name of a bundled study, or a mapping.
        out: The results directory. The default is `results/NAME`.
        overrides: Settings that replace the study's own.
        workers: The number of CPUs to use. The default is all.
        ray: True for a private local Ray, or the address of a cluster.
        track: Whether to copy the results to MLflow while the study runs.
        quiet: Whether to omit progress messages.
        force: Whether to compute the runs of user code again, even if they are stored.
        reuse_stale: Whether to reuse stored runs although their code or inputs have changed.

    Returns:
        The results, as `load(out)` returns them.

    Raises:
        InputError: The study or an argument is invalid. Nothing was computed.
        Fault: Some replicas could not be computed. The others are stored.
    """
    plan = plan_study(study, overrides or {}, origin="overrides")
    options = {"workers": workers, "ray": ray, "force": force, "reuse_stale": reuse_stale}
    with run_and_track(plan, out, track, quiet, **options) as results:
        return results


@contextmanager
def run_and_track(
    plan: Plan, out: str | os.PathLike[str] | None, track: bool, quiet: bool, **options: Any
) -> Iterator[Results]:
    """Run `plan` and yield its results, while MLflow catches up if `track` is true.

    `out`, `quiet`, `options` and the errors are as for `run`. If runs of a grid failed, the block
    still gets the results, and the Fault is raised after it.
    """
    fault = None
    with (
        StudyTracker(get_output_directory(plan, out), quiet) if track else nullcontext() as tracker
    ):
        try:
            results = run_plan(plan, out=out, quiet=quiet, **options)
        except FailedRunsFault as error:
            results, fault = error.results, error
        if tracker:
            tracker.request_final_sync("FINISHED")
        yield results
    if fault:
        raise fault
