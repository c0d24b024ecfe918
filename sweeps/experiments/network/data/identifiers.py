"""Recognise columns that identify or count rows or subjects, rather than describe them."""

import re
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.experiments.network.data import column_names, dates, labels
from sweeps.experiments.network.data.column_names import is_quantity_name, to_phrase
from sweeps.experiments.network.data.number_syntax import is_known_unit, split_unit
from sweeps.experiments.network.data.quantities import read_numbers_leniently, trim_cells
from sweeps.experiments.network.data.table import Cells, Table, match_cells

_NUMBER_WORD = "no|nr|num|number|nummer|n°|#"
_ROW_LABEL_NAME = re.compile(
    r"index|row( ?names?| ?id| (no|nr|number))?|#|unnamed \d+|index level \d+"
)
_ID_NAME = re.compile(
    r"id( .*)?|.* id|(sample|subject|patient|record)id|uuid|guid"
    r"|(sample|serial|record) (no|nr|number)"
)
_SUBJECT_NAME = re.compile(
    r"(patient(in|e)?|paciente|subject|subj|sujet|sujeto|participant|proband|volunteer|respondent|"
    r"person|individual|donor|animal|mouse|rat|specimen|customer|client|user|student|household)"
    rf" ?(id|code|key|{_NUMBER_WORD})?|mrn|pid|uid|usubjid|subjid|identifier"
)
_CATEGORY_NAMES = ("subject", "animal")
"""Their values may be categories, such as `maths` or `cat`."""
_ID_FRACTION = 0.9
"""Text is an id if at least this fraction of its values differ."""
_MIN_REGULAR_STEP_FRACTION = 0.75
_MIN_SUBJECTS = 10
_MAX_CHANCE_PROBABILITY = 1e-3
_MIN_CONSTANT_CORRELATION = 0.9
"""An input with at least this intraclass correlation is nearly constant within a subject."""
_MIN_SMOOTH_AUTOCORRELATION = 0.4
_MAX_ATTRIBUTE_AUTOCORRELATION = 0.7
"""The autocorrelation of a single input over 20 subjects exceeds 0.4 by chance too often."""
_MAX_COMPARED_INPUTS = 20

type SequenceKind = Literal["measurement", "counter", "ambiguous"]

_COUNTER_NAME = re.compile(rf"(s |sl |sr |lfd |case |obs |run )?({_NUMBER_WORD})|obs|serial|key")
_SEQUENCE_NAME = re.compile(
    rf".* ({_NUMBER_WORD})|(.* )?(run|trial|case|accession|order|seq|seqn|sequence|sample|record|"
    "entry|item|line|observation|experiment|test|batch|lot|ticket|invoice|code|idx|counter)"
)
"""A counter only if its values are ordered or consecutive."""
_MIN_ROWS = 10
_MAX_DUPLICATE_FRACTION = 0.05
_MAX_MISSING_NUMBER_FRACTION = 0.05


def is_row_label_name(name: str) -> bool:
    """Return whether `name` denotes row labels, which may repeat between unrelated rows."""
    return bool(_ROW_LABEL_NAME.fullmatch(to_phrase(name)))


def is_named_id(table: Table, name: str) -> bool:
    """Return whether the column `name` of `table` is named like an id, and its values agree."""
    phrase, cells = to_phrase(name), table.columns[name]
    if _ID_NAME.fullmatch(phrase) or is_row_label_name(name):
        return not _is_measurement(table, name)
    if not _SUBJECT_NAME.fullmatch(phrase) or _is_measurement(table, name):
        return False
    distinct_count, _ = labels.count_distinct(cells)  # `patient` may also be a yes/no flag.
    has_names = distinct_count >= _MIN_SUBJECTS and phrase not in _CATEGORY_NAMES
    return has_names or (distinct_count > 2 and has_digits(cells))


def has_digits(cells: Cells) -> bool:
    """Return whether every label in `cells` contains a digit."""
    return bool(match_cells(pc.unique(trim_cells(cells).drop_null()), r".*\d.*").all())


def _is_measurement(table: Table, name: str) -> bool:
    """Return whether the column has a unit or fractions, as the inner diameter `ID (mm)` has."""
    if (numbers := read_numbers_leniently(table, name)) is None:
        return False
    first_unit = split_unit(trim_cells(table.columns[name]).drop_null()[:1])[1][0].as_py()
    unit_candidates = first_unit or "", to_phrase(name).removeprefix("id ")
    has_unit = column_names.has_bracketed_unit(name) or any(map(is_known_unit, unit_candidates))
    return bool(has_unit or (np.floor(numbers) < numbers).any())


def is_unique_text(cells: Cells) -> bool:
    """Return whether nearly all of the filled `cells` differ."""
    distinct_count, filled_count = labels.count_distinct(cells)
    return distinct_count >= _ID_FRACTION * filled_count


def is_numbering(values: Floats) -> bool:
    """Return whether the distinct `values` are evenly spaced, apart from a few missing ones."""
    steps = np.diff(np.unique(values))
    return bool((steps == steps.min()).mean() >= _MIN_REGULAR_STEP_FRACTION)


def is_subject_id(
    values: Floats, levels: list[str] | None, y: Floats, has_classes: bool, covariates: list[Floats]
) -> bool:
    """Return whether an input's repeated `values` identify subjects, whatever its name.

    They do if rows that share a value have nearly the same targets `y` (class indices, with
    `has_classes`), and either nearly the same `covariates` or numbered `levels`, as in `P12`.
    If each value has exactly one target value, text or a single such covariate is sufficient.
    """
    if np.isnan(values).any() or (values % 1).any():
        return False
    distinct, subjects = np.unique(values, return_inverse=True)
    if not _MIN_SUBJECTS <= len(distinct) <= len(values) / 2:
        return False
    if _has_one_target_per_subject(subjects, y) and (
        levels is not None or any(_is_subject_attribute(subjects, x) for x in covariates)
    ):
        return True
    covariates = covariates[:_MAX_COMPARED_INPUTS]
    if has_classes:
        outcome_similarity = _compute_class_agreement(subjects, y[:, 0].astype(np.int64))
    else:
        outcome_similarity = min(_compute_intraclass_correlation(subjects, t) for t in y.T)
    stems = {re.sub(r"\d+", "", level) for level in levels or ()}
    is_numbered = len(stems) == 1 and all(re.search(r"\d", level) for level in levels or ())
    if is_numbered and outcome_similarity > 1 - 1e-9:  # The label only looks up the target.
        return True
    if outcome_similarity < (0.5 if is_numbered else 0.9) or not covariates:
        return False
    if np.median([_compute_intraclass_correlation(subjects, x) for x in covariates]) < 0.5:
        return False
    # Other inputs vary smoothly with a measurement such as an age, but not with an id.
    autocorrelation = np.median([_compute_autocorrelation(subjects, x) for x in covariates])
    return levels is not None or bool(autocorrelation < _MIN_SMOOTH_AUTOCORRELATION)


def is_subject_measurement(name: str, values: Floats, y: Floats) -> bool:
    """Return whether the subject ids `values` of column `name` may also be a predictor of `y`."""
    if is_quantity_name(name) or not is_numbering(values):
        return True
    distinct, subjects = np.unique(values, return_inverse=True)
    autocorrelation = max(_compute_autocorrelation(subjects, target) for target in y.T)
    return autocorrelation >= _MIN_SMOOTH_AUTOCORRELATION and bool(np.diff(distinct).min() > 1)


def _has_one_target_per_subject(subjects: Integers, y: Floats) -> bool:
    """Return whether `y` is constant within `subjects`, and that is improbable by chance."""
    sizes = np.bincount(subjects)
    subject_targets = np.empty((len(sizes), y.shape[1]))
    subject_targets[subjects] = y
    if (sizes > 1).sum() < _MIN_SUBJECTS or (subject_targets[subjects] != y).any():
        return False
    fractions = np.unique(y, axis=0, return_counts=True)[1] / len(y)
    size_counts = zip(*np.unique(sizes, return_counts=True), strict=True)
    probability = np.prod([(fractions**size).sum() ** count for size, count in size_counts])
    return bool(probability < _MAX_CHANCE_PROBABILITY)


def _is_subject_attribute(subjects: Integers, column: Floats) -> bool:
    """Return whether `column` is nearly constant within `subjects`, and not smooth across them."""
    return (
        _compute_intraclass_correlation(subjects, column) >= _MIN_CONSTANT_CORRELATION
        and _compute_autocorrelation(subjects, column) < _MAX_ATTRIBUTE_AUTOCORRELATION
    )


def _compute_means(subjects: Integers, column: Floats) -> tuple[Floats, Floats]:
    """Return `column` centred, with zero for NaN, and its mean for each of `subjects`."""
    centred = np.nan_to_num(column - np.nanmean(column))
    return centred, np.bincount(subjects, centred) / np.bincount(subjects)


def _compute_intraclass_correlation(subjects: Integers, column: Floats) -> float:
    centred, means = _compute_means(subjects, column)
    within = ((centred - means[subjects]) ** 2).sum() / (len(column) - len(means))
    return float(1 - within / centred.var(ddof=1)) if centred.any() else 0.0


def _compute_class_agreement(subjects: Integers, classes: Integers) -> float:
    """Return Fleiss's kappa: 1 if each subject has one class, and 0 if they agree by chance."""
    cell_sizes = np.unique(subjects * (classes.max() + 1) + classes, return_counts=True)[1]
    sizes, fractions = np.bincount(subjects), np.bincount(classes) / len(classes)
    agreement, chance = cell_sizes @ (cell_sizes - 1) / (sizes @ (sizes - 1)), fractions @ fractions
    return float((agreement - chance) / (1 - chance)) if chance < 1 else 0.0


def _compute_autocorrelation(subjects: Integers, column: Floats) -> float:
    means = _compute_means(subjects, column)[1]
    return float(1 - np.mean(np.diff(means) ** 2) / (2 * means.var())) if means.var() else 1.0


def classify_sequence(name: str, values: Floats, unit: str, classes: Floats | None) -> SequenceKind:
    """Return whether the `values`, in `unit`, of column `name` measure or count the rows.

    `classes` holds each row's class index, or is None for regression.
    """
    values = values[~np.isnan(values)]
    if len(values) < _MIN_ROWS or (values % 1).any():
        return "measurement"
    distinct = np.unique(values)
    duplicate_count = len(values) - len(distinct)
    if duplicate_count > _MAX_DUPLICATE_FRACTION * len(values):
        return "measurement"
    if (
        unit in (*dates.DATE_UNITS, dates.TWO_FIELD_UNIT)
        or is_known_unit(unit)
        or is_quantity_name(name)
    ):
        return "measurement"
    phrase, steps = to_phrase(name), np.diff(values)
    missing_count = np.ptp(distinct) + 1 - len(distinct)
    is_consecutive = missing_count <= _MAX_MISSING_NUMBER_FRACTION * len(values)
    if is_consecutive or (_COUNTER_NAME.fullmatch(phrase) and not duplicate_count):
        return "counter"
    if min((steps > 0).sum(), (steps < 0).sum()) > duplicate_count:  # Not monotonic.
        return "measurement"
    if _COUNTER_NAME.fullmatch(phrase) or _SEQUENCE_NAME.fullmatch(phrase):
        return "counter"
    if is_numbering(distinct):
        return "counter" if np.diff(distinct).min() == 1 else "ambiguous"
    # If the rows are sorted by class, any monotonic column separates the classes.
    if classes is not None and np.count_nonzero(np.diff(classes)) < len(np.unique(classes)):
        return "ambiguous"
    return "measurement"
