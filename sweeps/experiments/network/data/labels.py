"""Read a column as labels: categories, classes or groups."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np
import pyarrow.compute as pc

from lrtrain.core.problem import Floats
from sweeps.experiments.network.data.dataset import UNSEEN
from sweeps.experiments.network.data.number_syntax import AMBIGUOUS, is_number
from sweeps.experiments.network.data.quantities import MISSING_MARKERS, trim_cells
from sweeps.experiments.network.data.table import Cells, Table, fold_case, format_names, match_cells

MAX_LEVELS = 1000

_DECIMAL = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]\d\d?)?", re.ASCII)
_FULL_STOP = re.compile(r"(?<=\w)\.$")
_MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[ t]00:00:00(?:\.0+)?$")
_BOOLEANS = {"true": "1", "false": "0"}
_CASELESS_WORDS = {"yes", "no", "y", "n", "on", "off", "low", "mid", "bad", "ok", "old", "new"}
_MAX_SYMBOL_LETTERS = 3


def count_distinct(cells: Cells) -> tuple[int, int]:
    """Return the number of distinct labels in `cells`, and the number of filled cells."""
    text = trim_cells(cells).drop_null()
    return pc.count_distinct(pc.utf8_lower(text)).as_py(), len(text)


def read_levels(table: Table, name: str) -> list[str]:
    """Return the sorted labels of column `name` of `table`: as written if it is categorical.

    Otherwise merge the spellings of a label, or raise InputError if they may be different labels.
    """
    cells = table.columns[name]
    if name in table.categorical:
        return _get_literal_levels(cells)
    text = trim_cells(cells)
    spellings = _count_spellings(text)

    def report_variant(spelling: str, difference: str) -> None:
        fix = "name the column in categories to keep them apart, or spell them alike"
        reason = f"differs only in {difference}; {fix}"
        table.check_cells(name, pc.equal(text, spelling), reason)

    for counts in spellings:
        if variants := _find_case_variants(counts):
            rarest = min(variants, key=counts.__getitem__)
            variants.remove(rarest)
            report_variant(rarest, f"letter case from {format_names(variants)}")
        if variants := _find_trailing_zero_variants(counts):
            report_variant(variants[-1], f"trailing zeros from {variants[0]}")
    levels = _sort_levels(map(_get_commonest_spelling, spellings))
    if levels and match_cells(levels, "(?-i:[A-Z]{2})").mean() >= 0.5:
        fix = "name the column in categories if it is a class, or else set missing_values: [NA]"
        is_na = pc.equal(trim_cells(cells, []), "NA")
        table.check_cells(name, is_na, f"may be a class or a missing value; {fix}")
    return levels


def enumerate_labels(cells: Cells) -> Floats:
    """Return the index of each of `cells` among their sorted labels, with spellings merged."""
    spellings = _count_spellings(trim_cells(cells))
    return encode_labels(cells, _sort_levels(map(_get_commonest_spelling, spellings)))


def encode_labels(cells: Cells, levels: Sequence[str]) -> Floats:
    """Return the index in `levels` of each of `cells`: NaN if missing, `UNSEEN` if unknown.

    A cell matches the level that it spells exactly, or else the only one that it resembles most.
    """

    @cache
    def build_lookup(normalize: Callable[[str], str]) -> dict[str, float]:
        lookup: dict[str, float] = {}
        for index, key in enumerate(map(normalize, levels)):
            lookup[key] = UNSEEN if key in lookup else index
        return lookup

    def find_index(text: str) -> float:
        for normalize in (_normalize_form, _normalize_spelling, _fold_spelling, normalize_label):
            if (key := normalize(text)) in (lookup := build_lookup(normalize)):
                return lookup[key]
        return UNSEEN

    encoded = trim_cells(cells, sorted(set(MISSING_MARKERS) - set(levels))).dictionary_encode()
    indices = list(map(find_index, encoded.dictionary.to_pylist()))
    return np.array([*indices, np.nan]).take(np.asarray(encoded.indices.fill_null(len(indices))))


def normalize_label(label: str) -> str:
    """Return the key that all spellings of `label` share, such as "Approx" and "approx."."""
    text = _MIDNIGHT.sub("", _FULL_STOP.sub("", _fold_spelling(label)))
    return _BOOLEANS.get(text, text)


def _count_spellings(text: Cells) -> list[Counter[str]]:
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    distinct, counts = pc.value_counts(text.drop_null()).flatten()
    for spelling, count in zip(distinct.to_pylist(), counts.to_pylist(), strict=True):
        spellings[normalize_label(spelling)][spelling] += count
    return list(spellings.values())


def _get_commonest_spelling(counts: Counter[str]) -> str:
    totals: Counter[str] = Counter()
    for text, count in counts.items():
        totals[_normalize_spelling(text)] += count
    return max(sorted(totals), key=totals.__getitem__)


def _get_literal_levels(cells: Cells) -> list[str]:
    """Return the labels as written. Markers such as `NA` are missing only among numbers."""
    labels = set(map(_normalize_form, pc.unique(trim_cells(cells, [""]).drop_null()).to_pylist()))
    if all(map(is_number, labels.difference(MISSING_MARKERS))):
        labels = labels.difference(MISSING_MARKERS)
    spellings = {label: _normalize_spelling(label) for label in labels}
    counts = Counter(spellings.values())  # `1.0` stays apart from `1` only if both occur.
    return _sort_levels(s if counts[s] == 1 else label for label, s in spellings.items())


def _find_case_variants(counts: Counter[str]) -> list[str]:
    """Return the spellings in `counts` whose letter case may tell them apart, as in Co and CO.

    A spelling that occurs once is a typing error, and the case of a word carries no meaning.
    """
    repeated = {_FULL_STOP.sub("", _normalize_spelling(t)): t for t in counts if counts[t] > 1}
    if len(repeated) < 2 or len(set(map(str.casefold, repeated))) > 1:
        return []
    letters = "".join(filter(str.isalpha, next(iter(repeated)))).casefold()
    is_symbol = len(letters) <= _MAX_SYMBOL_LETTERS and letters not in _CASELESS_WORDS
    is_genotype = letters[::2] == letters[1::2]
    is_irregular = any(t not in (t.lower(), t.upper(), t.title(), t.capitalize()) for t in repeated)
    return sorted(repeated.values()) if is_symbol or is_genotype or is_irregular else []


def _find_trailing_zero_variants(counts: Counter[str]) -> list[str]:
    """Return the spellings in `counts` that may be different versions, as 1.1 and 1.10 are."""
    versions = sorted(text for text in counts if re.fullmatch(r"\d+\.\d*[1-9]0*", text))
    return versions if len(versions) > 1 else []


def _sort_levels(levels: Iterable[str]) -> list[str]:
    """Sort numbers by value, before words."""
    return sorted(levels, key=lambda level: (_parse_value(level), _fold_spelling(level), level))


def _normalize_form(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _fold_spelling(label: str) -> str:
    """Drop letter case and leading zeros: a spreadsheet saves the code 007 as 7."""
    text = fold_case(_normalize_spelling(label.strip()))
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def _normalize_spelling(text: str) -> str:
    """Drop the differences between file formats: 1.0 is 1, and TRUE is true."""
    if text.lower() in ("true", "false"):
        return text.lower()
    if not text.isdecimal() and np.isfinite(value := _parse_value(text)):
        return repr(value + 0.0).removesuffix(".0")
    return _normalize_form(text)


def _parse_value(text: str) -> float:
    if not _DECIMAL.fullmatch(text) or ("," in text and re.fullmatch(AMBIGUOUS, text)):
        return np.inf
    return float(text.replace(",", "."))
