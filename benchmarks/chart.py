"""The headline cases as a chart: one panel a case, one bar a contestant."""

import math

from matplotlib import rc_context
from matplotlib.figure import Figure

from .cases import EVERYONE
from .report import LABELS, number

STYLE = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "trio-mcp"}


def draw(results, path):
    with rc_context(STYLE):
        rows = math.ceil(len(results) / 2)
        figure = Figure(figsize=(9, 1.35 * rows), layout="constrained")
        for place, result in enumerate(results, 1):
            panel(figure.add_subplot(rows, 2, place), result)
        figure.savefig(path, metadata={"Date": None})


def panel(axes, result):
    names = [who for who in EVERYONE if who in result.samples]
    medians = [result.median(who) for who in names]
    colours = ["#1f6feb" if who == "ours" else "#aab2bd" for who in names]
    bars = axes.barh([LABELS[who] for who in names], medians, color=colours)
    axes.bar_label(bars, [number(median) for median in medians], padding=3)
    unit = result.case.unit if result.case.unit == "calls/s" else f"{result.case.unit}, less is better"
    axes.set_title(f"{result.case.title} ({unit})", loc="left", fontsize=10, fontweight="bold")
    axes.set(xticks=[], xlim=(0, max(medians, default=1) * 1.18))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
