"""The results as a Markdown table and as a chart."""

from __future__ import annotations

from html import escape

from trial import Result
from workloads import POOL, WORKLOADS, Workload

# By workload, then by contender.
Results = dict[str, dict[str, Result]]


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def figure(workload: Workload, result: Result) -> str:
    text = f"{number(result.value)} {workload.unit}"
    if result.note:
        text += f" ({result.note})"
    return text if result.done is None else f"{text}, stopped with {result.done:.0%} ready"


def ratio(workload: Workload, contender: str, results: dict[str, Result],
          base: Result | None) -> str:
    """A peer's figure over the pool's, or the pool's over its own on the smaller workload."""
    ours, theirs = results[POOL], results[contender]
    if ours.done is not None:
        return ""
    if contender == POOL:
        return f"{number(ours.value / base.value)}x \"{workload.relative_to}\"" if base else ""

    # A peer that was stopped at the cap gives only a lower bound.
    bound = "over " if theirs.done is not None and workload.unit == "s" else ""
    return f"{bound}{number(theirs.value / ours.value)}x"


def table(results: Results) -> str:
    rows = [["Workload", "Contender", "Median", "Ratio"]]
    for name, by_contender in results.items():
        workload = WORKLOADS[name]
        base = results.get(workload.relative_to, {}).get(POOL)
        for position, (contender, result) in enumerate(by_contender.items()):
            rows.append([workload.title if position == 0 else "", contender,
                         figure(workload, result), ratio(workload, contender, by_contender, base)])

    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths)) + " |"
        for row in rows)


def chart(results: Results) -> str:
    """Bars for the sync times, each workload on a linear scale of its own."""
    left, longest, line = 100, 400, 22
    shapes = ['<text x="10" y="22">Time until every table is ready; shorter is better. '
              'Each workload has its own scale.</text>']
    y = 30
    for name, by_contender in results.items():
        workload = WORKLOADS[name]
        if workload.measure not in ("sync", "migrate"):
            continue
        y += line + 8
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{escape(workload.title)}</text>')
        slowest = max(result.value for result in by_contender.values())
        for contender, result in by_contender.items():
            y += line
            width = max(1, round(longest * result.value / slowest))
            color = "#1f6feb" if contender == POOL else "#9aa4af"
            shapes += [
                f'<text x="{left - 8}" y="{y}" text-anchor="end">{contender}</text>',
                f'<rect x="{left}" y="{y - 12}" width="{width}" height="15" fill="{color}"/>',
                f'<text x="{left + width + 6}" y="{y}">{figure(workload, result)}</text>']
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{y + 16}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>", ""])
