"""A benchmark's figures against their targets."""

import sys


class Figures:
    def __init__(self):
        self.missed = 0

    def add(self, name, value, at_most, detail=""):
        self.missed += value > at_most
        verdict = "MISSED" if value > at_most else "ok"
        print(f"{verdict:6} {name}: {value:.3g} (at most {at_most:g}) {detail}", flush=True)

    def add_floor(self, name, value, at_least, detail=""):
        self.missed += value < at_least
        verdict = "MISSED" if value < at_least else "ok"
        print(f"{verdict:6} {name}: {value:.3g} (at least {at_least:g}) {detail}", flush=True)

    def exit(self):
        sys.exit(1 if self.missed else 0)
