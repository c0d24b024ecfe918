"""Recognise numbers, with or without a unit or a currency, as in `64.6kg` or `CHF 12`."""

import re

import numpy as np
import pyarrow.compute as pc

from sweeps.experiments.network.data.table import Cells, Table, match_cells

MINUS = "\N{MINUS SIGN}"
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
DIGIT_SEPARATORS = f"{_SPACES}'\u2019"
THOUSANDS_BY_MARK = {".": f"[,{DIGIT_SEPARATORS}]", ",": f"[.{DIGIT_SEPARATORS}]"}
NUMBER_BY_MARK = {
    mark: rf"[-+{MINUS}]?(?:(?:\d+|[1-9]\d?\d?(?:{separator}\d\d\d)+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:e[-+]?\d+)?"
    for mark, separator in THOUSANDS_BY_MARK.items()
}
NUMBER = "|".join(NUMBER_BY_MARK.values())
"""Valid in both Python's `re` and Arrow's RE2, as is `AMBIGUOUS`."""
AMBIGUOUS = rf"[-+{MINUS}]?[1-9]\d?\d?[.,]\d\d\d"
"""A number whose one mark may be a decimal mark or a thousands separator."""

_CURRENCY_CODES = (
    "AED|ARS|AUD|BDT|BGN|BRL|BTC|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|"
    "JPY|KES|KRW|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|"
    r"ZAR|(?:[Kk]r|S?Fr|Rs|Rp)\.?|RM|zł|Kč|Ft"
)
_CURRENCY = rf"(?:[A-Z]{{0,3}}\p{{Sc}}|{_CURRENCY_CODES})"
_UNIT_SYMBOL = (
    r"(?:[pnuµμmcdk]?(?:m|g|s|l|mol)|[pnuµμmdhkMG](?:L|M|V|A|W|J|N|F|Pa|Wh|Ah|B)|[kMG]?(?:Hz|Ω)|"
    r"Pa|Wh|m?bar|psi|atm|mmHg|k?cal|h|hrs?|mins?|secs?|yrs?|in|ft|yd|mi|lbs?|oz|mph|kph|hp|cc|"
    r"rpm|bpm|pp[mb]|deg[CF]?|px|Nm|円|元|원)"
)
_KNOWN_SUFFIX = (
    rf"(?:{_CURRENCY}|[%‰℃℉]|[°º] ?[CFK]?|(?:(?:sq|cu|fl)\.? ?)?"
    rf"{_UNIT_SYMBOL}(?:\^?[23]|[²³])?)(?:/[\pL\d²³^]{{1,6}})?"
)
_COMPOUND_SUFFIX = rf"(?-i:(?:{_UNIT_SYMBOL}|st) \d[\d.]* ?{_UNIT_SYMBOL})"
"""The `lb 3 oz` of `52 lb 3 oz`, which is not a unit."""
_SPACE = f"[{_SPACES}]*"
_DIGITS = rf"[-+{MINUS}]?[\d.,{DIGIT_SEPARATORS}]*\d"
_FRACTIONAL = rf"[-+{MINUS}]?\d+[.,]\d+"

MEASUREMENT = "|".join(
    [
        rf"(?-i:[-+({MINUS}]?{_CURRENCY}{_SPACE}{_DIGITS}.{{0,4}})",
        rf"(?-i:{_DIGITS}{_SPACE}{_KNOWN_SUFFIX})",
        rf"(?:(?-i:[A-Z]{{3}}|pH) |[^\pL\d]{{0,3}}){_FRACTIONAL}(?:[^\d.,].{{0,14}})?",
        r"\d' ?\d\d?\"?",  # feet and inches
        rf"{_DIGITS}{_SPACE}(?:±|\+/?-){_SPACE}\d.{{0,14}}",  # with a tolerance
        r"\d+(?: \d\d?/\d\d?| ?[¼-¾⅐-⅞])(?:[^\d/].{0,14})?",  # a mixed fraction
        rf"\d+ ?{_COMPOUND_SUFFIX}",
    ]
)
"""Matches a cell that is evidently a measurement, whereas `r12` or `2nd` may be a label."""

_PARTS = (
    rf"^(?P<sign>[-+{MINUS}]?)(?P<prefix>{_CURRENCY}|(?:[A-Z]{{3}}|pH) |){_SPACE}"
    rf"(?P<number>(?i:{NUMBER})){_SPACE}"
    r"(?P<suffix>(?:[\pL\p{Sc}%‰°℃℉\"\x{2032}\x{2033}/].{0,19})?)$"
)
_MIN_COMMON_SUFFIX_FRACTION = 0.9


def is_number(text: str) -> bool:
    """Return whether `text` is a number without a unit, with either decimal mark."""
    return re.fullmatch(NUMBER, text, re.IGNORECASE | re.ASCII) is not None


def has_common_suffix(distinct: Cells) -> bool:
    """Return whether nearly all `distinct` values are an integer followed by the same unit."""
    suffix = r"\pL[\pL/²³]*(?:\.? \pL[\pL/²³]*\.?){0,2}|\x22"
    parts = pc.extract_regex(distinct, rf"^-?(?:0|[1-9]\d*) ?(?P<suffix>{suffix})$")
    suffixes = pc.struct_field(parts, "suffix").drop_null()
    counts = np.asarray(pc.value_counts(suffixes).field("counts"))
    return bool(counts.max(initial=0) >= _MIN_COMMON_SUFFIX_FRACTION * len(distinct))


def is_known_unit(unit: str) -> bool:
    """Return whether `unit` is a known currency or unit symbol."""
    return bool(match_cells([unit], f"(?-i:{_KNOWN_SUFFIX}|[VAWJNKLCF])")[0])


def split_unit(text: Cells) -> tuple[Cells, Cells]:
    """Return the number and the unit of each cell of `text`. Both are null where it has neither."""
    parts = pc.extract_regex(text, _PARTS)
    sign, prefix, number, suffix = (pc.struct_field(parts, index) for index in range(4))
    unit = pc.utf8_trim_whitespace(pc.binary_join_element_wise(prefix, suffix, ""))
    singular = pc.replace_substring_regex(unit, r"^([a-z]{3,}|lb|hr|yr)s$", r"\1")
    return pc.binary_join_element_wise(sign, number, ""), pc.utf8_normalize(singular, "NFKC")


def strip_common_unit(table: Table, name: str, text: Cells, hint: str) -> tuple[Cells, str]:
    """Return `text` without the unit that most of its cells have, if any, and that unit.

    Raise InputError, ending in `hint`, if column `name` of `table` mixes units.
    """
    numbers, units = split_unit(text)
    distinct, counts = pc.value_counts(units.drop_null()).flatten()
    unit = distinct[int(np.argmax(counts))].as_py() if len(distinct) else ""
    if not unit or match_cells([unit], _COMPOUND_SUFFIX)[0]:
        return text, ""
    reason = f"is not in the unit {unit!r} of other rows; convert the column to one unit{hint}"
    table.check_cells(name, pc.not_equal(units, unit), reason)
    return pc.coalesce(numbers, text), unit
