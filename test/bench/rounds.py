"""Runs the entrants of a scenario in interleaved rounds, and keeps their figures."""
import dataclasses
import http.client
import statistics
import subprocess
import sys

from bench.tools import Spoiled

# The rig reports a server that does not start with an assertion.
MISHAPS = (Spoiled, AssertionError, OSError, http.client.HTTPException, subprocess.SubprocessError)


@dataclasses.dataclass
class Series:
    """One entrant's figures, a dict for each round. One spoiled round voids them all."""

    rounds: list = dataclasses.field(default_factory=list)
    problems: list = dataclasses.field(default_factory=list)

    def values(self, figure):
        return [figures[figure] for figures in self.rounds]

    def median(self, figure):
        return statistics.median(self.values(figure))


@dataclasses.dataclass
class Bench:
    rounds: int
    duration: int = 0
    products: tuple = ()
    problems: list = dataclasses.field(default_factory=list)

    @property
    def seeds(self):
        return range(1, self.rounds + 1)

    def chosen(self, products):
        """A name such as "stock, tuned" is also chosen by its first part."""
        return {
            name: product
            for name, product in products.items()
            if not self.products or name.partition(",")[0].lower() in self.products
        }

    def record(self, series, name, seed, measure, *args):
        label = f"{' / '.join(map(str, name)) if isinstance(name, tuple) else name}, round {seed}"
        try:
            series.rounds.append(measure(*args))
            note = ", ".join(f"{figure} {value:.5g}" for figure, value in series.rounds[-1].items())
        except MISHAPS as mishap:
            note = " ".join(str(mishap).split())[:400] or repr(mishap)
            series.problems.append(note)
            self.problems.append(f"{label}: {note}")
        print(f"  {label}: {note}", file=sys.stderr)

    def interleave(self, entrants, measure):
        """Calls measure(entrant, seed) for each in each round. Who goes first rotates."""
        results = {name: Series() for name in entrants}
        names = list(entrants)
        for seed in self.seeds:
            for name in names:
                self.record(results[name], name, seed, measure, entrants[name], seed)
            names = names[1:] + names[:1]
        return results
