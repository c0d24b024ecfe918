"""Writes docs/reference.md from the declarations. A test keeps the page current."""

from pathlib import Path

from lrtrain import PROBLEMS, TRAINERS
from lrtrain.core.parameters import Count, Number
from lrtrain.core.problem import SETTINGS
from lrtrain.trainers.local_rate import GLOBAL_PARAMETERS
from sweeps.cli.listing import default_text
from sweeps.core.cells import spelled
from sweeps.experiments.network.data.data_problems import DATA_SETS, DATA_SETTINGS, IMAGE_SETTINGS
from sweeps.study.entries import STUDY_SETTINGS
from sweeps.study.search_planning import SEARCH_OPTIONS

PAGE = Path(__file__).parents[1] / "docs/reference.md"


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def parameter_table(parameters):
    rows = [[f"`{p.name}`", default_text(p), str(p.domain), p.help] for p in parameters.values()]
    header = ["Name", "Default", "Allowed", "Meaning"]
    if any(p.search for p in parameters.values()):
        header.append("With `tune: true`")
        for row, p in zip(rows, parameters.values(), strict=True):
            joiner = " to " if isinstance(p.domain, Number | Count) else ", "
            row.append(joiner.join(map(spelled, p.search or ())))
    return table(header, rows)


def page():
    blocks = ["# Reference", "<!-- Written by scripts/reference.py. -->", "## Trainers"]
    for trainer in TRAINERS.values():
        if not trainer.name.startswith("global-"):
            blocks += [f"### `{trainer.name}`", f"{trainer.help}."]
            blocks.append(parameter_table(trainer.parameters))
    blocks += [
        "### `global-` forms",
        "Each local-rate rule has one. It takes its parameters, except `reject_uphill` and "
        "`max_rise`, and:",
        parameter_table(GLOBAL_PARAMETERS),
        "## Problems",
        table(
            ["Name", "Task", "Defaults"],
            [[f"`{p.name}`", p.help, str(p.resolve({})[0])] for p in PROBLEMS.values()],
        ),
    ]
    for problem in PROBLEMS.values():
        if problem.data_parameters:
            blocks += [f"`{problem.name}` also takes:", parameter_table(problem.data_parameters)]
    blocks += [
        "## Settings of a problem",
        "The defaults are those of `lrtrain.Problem`; a built-in problem has its own.",
        parameter_table(SETTINGS),
        "## Settings of data",
        table(["Built in", "Rows"], [[f"`{data.name}`", data.help] for data in DATA_SETS.values()]),
        parameter_table(DATA_SETTINGS),
        "A folder of images also takes:",
        parameter_table(IMAGE_SETTINGS),
        "## Settings of a study",
        parameter_table(STUDY_SETTINGS),
        "## Options of a search",
        parameter_table(SEARCH_OPTIONS),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
