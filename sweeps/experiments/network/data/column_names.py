"""Infer what a column holds from its name."""

import re

from sweeps.experiments.network.data.number_syntax import is_known_unit

_PERIOD = "time|day|week|month|quarter|year|yr|period|datum|fecha|jahr"
_PERIOD_NAME = re.compile(rf"((calendar|fiscal|study|unix|epoch) )?({_PERIOD})( ?({_PERIOD}))?")
_QUANTITY_WORD = re.compile(
    rf"({_PERIOD}|second|minute|hour|age|duration|dose|dosage|conc|concentration|temp|temperature|"
    "pressure|humidity|ph|speed|velocity|rate|frequency|freq|wavelength|voltage|current|power|"
    "energy|force|load|torque|stress|strain|flow|mass|weight|density|volume|area|size|length|width|"
    "height|depth|thickness|diameter|radius|distance|altitude|elevation|angle|price|cost|income|"
    "salary|amount|quantity|percent|percentage|pct|ratio|score|level|cycle|degree|gram|metre|meter|"
    "litre|liter|mile)s?"
)
_DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp)")
_INTERVAL_NAME = re.compile(r"(.* )?(days|weeks|months|years|hours|since|until) .*|.+ to date")
_BRACKETED_SUFFIX = re.compile(r"\s*[(\[]\s*([^()\[\]]+?)\s*[)\]]$")


def to_phrase(name: str) -> str:
    """Return `name` as lower-case words: sampleID, Sample_Id and sample.id give "sample id"."""
    return re.sub(r"[-_.:\s]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()


def is_date_name(name: str) -> bool:
    """Return whether `name` is like `start_date`, and not like `days_to_due_date`."""
    phrase = to_phrase(name)
    return bool(_DATE_NAME.fullmatch(phrase) and not _INTERVAL_NAME.fullmatch(phrase))


def is_period_name(name: str) -> bool:
    """Return whether `name` is like `year`, `YearMonth` or `time (days)`."""
    return bool(_PERIOD_NAME.fullmatch(to_phrase(_BRACKETED_SUFFIX.sub("", name))))


def get_name_suffix(name: str) -> str:
    """Return the part of `name` that may be a unit: `g` for both `mass (g)` and `mass_g`."""
    match = _BRACKETED_SUFFIX.search(name)
    return match[1] if match else re.split(r"[_\s]+", name)[-1]


def has_bracketed_unit(name: str) -> bool:
    """Return whether `name` ends with a known unit in brackets, as `ID (mm)` does."""
    return bool(_BRACKETED_SUFFIX.search(name)) and is_known_unit(get_name_suffix(name))


def is_quantity_name(name: str) -> bool:
    """Return whether `name` ends with a unit, or contains a word such as `dose` or `age`."""
    if any(map(_QUANTITY_WORD.fullmatch, re.findall(r"[^\W\d]+", to_phrase(name)))):
        return True
    suffix = get_name_suffix(name)
    if suffix == name and len(name) == 1:  # `N` or `A` alone is not a unit.
        return False
    return is_known_unit(suffix) or is_known_unit(suffix.lower())
