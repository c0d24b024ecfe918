"""Axis scales and tick labels."""

import math

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis

from lrtrain.core.problem import Floats

_LOG_RATIO = 50
"""A metric has a logarithmic axis if its largest value exceeds its smallest by this factor."""
_DIGIT_INCHES = 0.07
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class _NonOverlappingFormatter(ticker.FuncFormatter):
    """A formatter that omits each label of the x axis that would overlap the previous one."""

    def format_ticks(self, values: list[float]) -> list[str]:
        labels = super().format_ticks(values)
        if not isinstance(self.axis, XAxis):
            return labels
        axes, previous_end = self.axis.axes, -math.inf
        for index, value in enumerate(values):
            x, _ = axes.get_xaxis_transform().transform((value, 0))
            half_width = (len(labels[index]) + 0.5) * _DIGIT_INCHES * axes.figure.dpi / 2
            if x - half_width < previous_end:
                labels[index] = ""
            elif x >= axes.bbox.x0:
                previous_end = x + half_width
        return labels


def set_percent_scale(axis: Axis) -> None:
    """Label the fractions on `axis` as percentages."""
    axis.set_major_formatter(_NonOverlappingFormatter(lambda x, _: f"{round(100 * x, 6):g}"))


def set_log_scale(axis: Axis, max_ticks: int = 7) -> None:
    """Make `axis` logarithmic, with about `max_ticks` ticks, once its data are drawn.

    It stays linear if the data span a narrow range, include a negative value or no positive one.
    """
    low, (minimum, high) = axis.get_minpos(), axis.get_data_interval()
    if minimum < 0 or not 0 < low <= high < math.inf:
        return
    decades = math.log10(high) - math.log10(low)
    if decades > 0.8:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        steps = (1, 2, 5) if 3 * decades < max_ticks - 1 else (1, 3) if decades < 1.9 else (1,)
        tick_count = max_ticks if len(steps) == 1 else 99
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=tick_count))
        axis.set_minor_locator(ticker.NullLocator())
        axis.set_major_formatter(_NonOverlappingFormatter(lambda value, _: format_tick(value)))
    else:
        set_linear_scale(axis, max_ticks)


def set_linear_scale(axis: Axis, max_ticks: int, is_whole: bool = False) -> None:
    """Give the linear `axis` about `max_ticks` ticks, at integers if it `is_whole`."""
    locator = ticker.MaxNLocator(max_ticks - 1, steps=[1, 2, 5, 10], integer=is_whole)
    axis.set_major_locator(locator)
    axis.set_major_formatter(_NonOverlappingFormatter(lambda value, _: format_tick(value)))


def has_log_range(values: Floats) -> bool:
    """Return whether `values`, apart from NaN, are positive and span orders of magnitude."""
    low, high = (bound.reduce(values, None, initial=np.nan) for bound in (np.fmin, np.fmax))
    return bool(0 < low < high / _LOG_RATIO)


def set_metric_scale(axis: Axis, values: Floats, max_ticks: int) -> None:
    """Give `axis` about `max_ticks` ticks, on a logarithmic scale only if `values` call for it."""
    set_linear_scale(axis, max_ticks + 1)
    if has_log_range(values):  # an interval that reaches below zero then runs off the axis
        low = max(axis.get_minpos(), np.nanmin(values) / 10)
        axis.set_data_interval(
            min(low, np.nanmin(values)), max(axis.get_data_interval()), ignore=True
        )
        set_log_scale(axis, max_ticks)


def limit_outliers(axes: Axes, curves: list[Floats]) -> None:
    """Limit the y range of `axes` if a few of `curves` diverge, and would flatten the others."""
    scale = axes.yaxis.get_transform()
    curves = [scale.transform(curve[~np.isnan(curve)]) for curve in curves]
    if not (extremes := [(curve.min(), curve.max()) for curve in curves if len(curve)]):
        return
    lows, highs = np.array(extremes).T
    low, high = np.quantile(lows, 0.25, method="lower"), np.quantile(highs, 0.75, method="higher")
    if span := high - low:
        # On a logarithmic axis, the lowest curve is the best one rather than a divergent one.
        is_log = axes.get_yscale() == "log"
        bottom = lows[is_log | (lows >= low - 3 * span)].min()
        top = highs[highs <= high + (1 if is_log else 3) * span].max()
        if (bottom, top) != (lows.min(), highs.max()):
            bottom, top = scale.inverted().transform([bottom - span / 10, top + span / 10])
            axes.set_ylim(bottom, top)
            if is_log:
                axes.yaxis.set_data_interval(bottom, top, ignore=True)
                set_log_scale(axes.yaxis)


def format_tick(value: float) -> str:
    """Return `value` as a tick label, with a power of ten if it is very small or large."""
    if not value or 1e-3 <= abs(value) < 1e6:
        return f"{value:,.8g}"
    mantissa, exponent = f"{value:.3e}".split("e")
    power = "10" + str(int(exponent)).translate(_SUPERSCRIPTS)
    return power if float(mantissa) == 1 else f"{float(mantissa):g}\N{MIDDLE DOT}{power}"
