"""Figures, ratios and verdicts as Markdown."""
import dataclasses
import statistics
import textwrap

ABSENT = "-"
FAILED = "**failed**"


@dataclasses.dataclass(frozen=True)
class Target:
    bound: float
    at_least: bool = False

    def __str__(self):
        return f"at {'least' if self.at_least else 'most'} {self.bound:g}"

    def _holds(self, value):
        return value >= self.bound if self.at_least else value <= self.bound

    def verdict(self, values):
        """Goes by the median, and says so when the rounds disagree."""
        if not values:
            return "no verdict"
        word = "yes" if self._holds(statistics.median(values)) else "**no**"
        met = sum(map(self._holds, values))
        return word if met in (0, len(values)) else f"{word} (met in {met} of {len(values)} rounds)"


def heading(title, method):
    print(f"\n### {title}\n\n{textwrap.fill(' '.join(method.split()), 120)}")


def table(columns, rows):
    if rows:
        print()
        for row in (columns, ["---"] * len(columns), *rows):
            print(f"| {' | '.join(map(str, row))} |")


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def spread(values, show=number):
    """The median, then the lowest and the highest round."""
    if not values:
        return ABSENT
    middle, low, high = (show(pick(values)) for pick in (statistics.median, min, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def median(series, figure):
    return FAILED if series.problems else number(series.median(figure))


def ratios(series, base, figure):
    """Round by round, since a round's runs share a seed and are close in time. Empty if either is void."""
    if not series or not base or series.problems or base.problems:
        return []
    return [value / other for value, other in zip(series.values(figure), base.values(figure))]


def judged(values, target):
    """The cells for a ratio, its target and whether that is met."""
    return [spread(values), target, target.verdict(values)] if target else [spread(values), "", ""]


def medians(results, figures):
    """`figures` maps each column's title to its figure."""
    rows = [[name, *(median(series, figure) for figure in figures.values())] for name, series in results.items()]
    table(["", *figures], rows)


def comparisons(rows):
    """Each row is (what is compared, the ratios, a target or None)."""
    table(
        ["Comparison", "Ratio", "Target", "Met"],
        [[what, *judged(values, target)] for what, values, target in rows if values or target],
    )
