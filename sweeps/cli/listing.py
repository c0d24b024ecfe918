"""The catalogue of trainers, problems, settings and studies, generated from their declarations."""

from collections.abc import Mapping

from lrtrain.core.parameters import Parameter, PatternCountDefault, index_by_name
from lrtrain.core.problem import SETTINGS
from lrtrain.problems.benchmark_problems import PROBLEMS
from lrtrain.trainers.local_rate import GLOBAL_PARAMETERS
from lrtrain.trainers.trainer_registry import TRAINERS
from sweeps.core.cells import format_value
from sweeps.experiments.network.data.data_problems import DATA_SETS, DATA_SETTINGS, IMAGE_SETTINGS
from sweeps.study.black_box_entries import RESOURCE_SETTINGS
from sweeps.study.document import parse_yaml, read_study_text
from sweeps.study.entries import STUDY_SETTINGS
from sweeps.study.loading import KEEP_OUTPUTS, find_bundled_studies
from sweeps.study.search_options import SEARCH_OPTIONS

_BLACK_BOX_KEYS = """\
Your own code
  function: train.py:fit     Any Python function that returns a number or a dict of metrics. It gets
                             its parameters, and seed, problem, report or output_directory if named.
  command: ./fit --lr {lr}   Any program that prints JSON. It also takes {seed}, {problem}, {flags},
                             {overrides}, {config} and {output_directory}, and the keys env and cwd.
  Either takes:
      parameters             By name: a value, a list to compare, or a range to search, as in
                             {low: 1e-5, high: 1, log: true} or {choices: [adam, sgd]}
      maximize, minimize     The metrics to optimise; several give a Pareto front
      constraints            Bounds on the means of metrics, as in [latency_ms <= 5]
      forbidden              Combinations to skip, as in [{optimizer: sgd, width: 512}]
      problem                Instances to run on, as in [sphere, {name: rastrigin, dim: 10}]
      metrics                Patterns in a command's output, as in {accuracy: 'accuracy: (\\S+)'}
      dependencies           Further files whose change makes stored runs stale
      replicas = 10          Runs of each cell, each with its own seed"""


def catalogue() -> str:
    """Return the text of `sweeps list`: the keys of a study, trainers, problems and studies."""
    lines = [_BLACK_BOX_KEYS, *_format_parameters(RESOURCE_SETTINGS | index_by_name(KEEP_OUTPUTS))]
    lines += ["", "Options of a search", *_format_parameters(SEARCH_OPTIONS), "", "Trainers"]
    for trainer in TRAINERS.values():
        lines.append(f"  {trainer.name}: {trainer.help}")
        if not trainer.name.startswith("global-"):
            lines += _format_parameters(trainer.parameters)
    lines += [
        "  A global- trainer takes its rule's parameters, except reject_uphill and max_rise, and:"
    ]
    lines += [*_format_parameters(GLOBAL_PARAMETERS), "", "Problems"]
    for problem in PROBLEMS.values():
        lines += [f"  {problem.name}: {problem.help}", f"      {problem.resolve({})[0]}"]
        lines += _format_parameters(problem.data_parameters)
    lines += ["  Every problem and data set takes these, with defaults of its own:"]
    lines += _format_parameters(SETTINGS, with_default=False)
    lines += ["", "Data sets, which a study names as its problem"]
    lines += [f"  {data.name}: {data.help}" for data in DATA_SETS.values()]
    lines += ["  These, and your own as {data: PATH, target: COLUMN}, take:"]
    lines += _format_parameters(DATA_SETTINGS)
    lines += ["  A directory of images also takes:", *_format_parameters(IMAGE_SETTINGS)]
    lines += ["", "Settings of a study", *_format_parameters(STUDY_SETTINGS)]
    lines += ["", "Bundled studies"]
    for name, path in find_bundled_studies().items():
        first_sentence = parse_yaml(read_study_text(path), name).value["description"].split(". ")[0]
        lines.append(f"  {name}: {first_sentence.removesuffix('.')}")
    return "\n".join(lines)


def format_default(parameter: Parameter) -> str:
    """Return the default of `parameter` as text."""
    default = parameter.default
    return str(default) if isinstance(default, PatternCountDefault) else format_value(default)


def _format_parameters(parameters: Mapping[str, Parameter], with_default: bool = True) -> list[str]:
    lines = []
    for parameter in parameters.values():
        default = f" = {format_default(parameter)}" if with_default else ""
        lines.append(f"      {parameter.name + default:21}  {parameter.help} ({parameter.domain})")
    return lines
