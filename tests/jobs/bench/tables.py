"""This module writes figures as Markdown. `figures` maps each contender to its measures."""

from tabulate import tabulate


def show(figures, corner=""):
    measures = list(dict.fromkeys(measure for each in figures.values() for measure in each))
    _print(
        [corner, *measures], [[name, *map(each.get, measures)] for name, each in figures.items()]
    )


def beside(figures, baseline="direct"):
    """Write a row for each measure, with each contender's ratio to the baseline."""
    base, rows = figures.get(baseline, {}), {}
    for name, each in figures.items():
        for measure, value in each.items():
            row = rows.setdefault(measure, {})
            row[name] = value
            if name != baseline and base.get(measure):
                row[f"{name} / {baseline}"] = value / base[measure]
    show(rows)


def added(figures, measure, name):
    """Give each contender a measure `name`: how far its `measure` is above the direct server's."""
    if direct := figures.get("direct"):
        for each in figures.values():
            each[name] = each[measure] - direct[measure]


def against(figures, ours, measure, peers, factor, best=min):
    """Say whether mcpd is `factor` times better than the best of `peers`."""
    mine = figures.get(ours, {}).get(measure)
    theirs = {name: figures[name][measure] for name in peers if measure in figures.get(name, ())}
    row, target = [f"{ours}: {measure}", mine], f"{factor}x better"
    if mine is None or not theirs:
        return [*row, None, None, None, target, None]
    other = theirs[name := best(theirs, key=theirs.get)]
    more, less = (other, mine) if best is min else (mine, other)
    ratio = more / less if min(more, less) > 0 else None  # An added time can vanish in the noise.
    return [*row, name, other, ratio, target, more >= factor * less]


def at_most(label, value, limit):
    """Say whether mcpd meets a bound that involves no peer."""
    return [
        label,
        value,
        None,
        None,
        None,
        f"at most {limit}",
        None if value is None else value <= limit,
    ]


def ratio(figures, above, below):
    """Divide one (contender, measure) by another, if both were measured."""
    first, second = (figures.get(name, {}).get(measure) for name, measure in (above, below))
    return first / second if first is not None and second else None


def verdicts(*rows):
    _print(["", "mcpd", "best peer", "its figure", "times better", "target", "met"], rows)


def _print(headers, rows):
    if cells := [[_cell(value) for value in row] for row in rows]:
        print("\n" + tabulate(cells, headers, "github", disable_numparse=True))


def _cell(value):
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "**no**"
        case int() | float():
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return value
