"""A check of the text layout of a figure."""

from itertools import combinations

from matplotlib.backends.backend_agg import FigureCanvasAgg


def find_layout_errors(figure):
    """Return a message for each unlabelled axis, clipped text and overlapping text of `figure`."""
    FigureCanvasAgg(figure).draw()
    texts, errors = [*figure.texts], []
    for axes in figure.axes:
        texts += axes.texts
        for axis in axes.xaxis, axes.yaxis:
            low, high = sorted(axis.get_view_interval())
            ticks = (tick for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high)
            labels = [t for tick in ticks for t in (tick.label1, tick.label2) if t.get_visible()]
            texts += [*labels, axis.label]
            if labels and not axis.label.get_text():
                errors.append(f"no label on {axis.axis_name}")
    texts += [text for legend in figure.legends for text in legend.texts]
    boxes = [(t.get_text(), t.get_window_extent().padded(-0.5)) for t in texts if t.get_text()]
    errors += [
        f"{text!r} is clipped"
        for text, box in boxes
        if not (figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max))
    ]
    pairs = combinations(boxes, 2)
    errors += [f"{a!r} overlaps {b!r}" for (a, a_box), (b, b_box) in pairs if a_box.overlaps(b_box)]
    return [f"{figure.name}: {error}" for error in errors]
