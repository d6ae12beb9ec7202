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
    return text if result.done is None else f"{text}, stopped with {result.done:.0%} ready"


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def pool_target(workload: Workload, ours: Result, results: Results) -> str:
    finished = ours.done is None
    if workload.limit:
        return (f"under {workload.limit:g} {workload.unit}: "
                f"{verdict(finished and ours.value < workload.limit)}")
    if workload.at_most:
        other, factor = workload.at_most
        if base := results.get(other, {}).get(POOL):
            ratio = ours.value / base.value
            return (f"at most {factor:g}x \"{other}\", is {number(ratio)}x: "
                    f"{verdict(finished and ratio <= factor)}")
    return ""


def against_peer(workload: Workload, peer: str, theirs: Result, ours: Result) -> list[str]:
    """The ratio and its target.  A peer stopped at the cap gives only a lower bound."""
    ratio = theirs.value / ours.value
    bound = theirs.done is not None and workload.unit == "s"
    cells = [f"{'over ' if bound else ''}{number(ratio)}x", ""]
    if target := workload.peers[peer]:
        outcome = "undecided" if bound and ratio < target else verdict(ratio >= target)
        cells[1] = f"{target:g}x: {outcome}"
    return cells


def table(results: Results) -> str:
    rows = [["Workload", "Contender", "Median", "Ratio to the pool", "Target"]]
    for name, by_contender in results.items():
        workload = WORKLOADS[name]
        ours = by_contender.get(POOL)
        for position, (contender, result) in enumerate(by_contender.items()):
            cells = ["", ""]
            if contender == POOL:
                cells[1] = pool_target(workload, result, results)
            elif ours and ours.done is None:
                cells = against_peer(workload, contender, result, ours)
            rows.append([workload.title if position == 0 else "", contender,
                         figure(workload, result), *cells])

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
        if workload.measure != "sync":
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
