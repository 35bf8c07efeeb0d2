"""How many reads a full cache answers, when each server has the same resident memory."""

from dataclasses import dataclass, replace

from .measures import TESSERA, Figures, Loadgen, Rig, blaming
from .servers import BenchError

ATTEMPTS = 5
TOLERANCE = 0.02


@dataclass(frozen=True)
class HitRate:
    """`maxmemory` counts other things in each server, so each gets the one that fills the budget."""

    policy: str
    budget: int
    load: Loadgen
    unit = "/100 GETs"

    def take(self, rig: Rig) -> Figures:
        figures = {}
        for name in rig.servers:
            with blaming(name):
                figures[name] = self.at_budget(name, rig)
        return figures

    def at_budget(self, name: str, rig: Rig) -> float:
        maxmemory = budget = rig.scaled(self.budget)
        usable = []
        for _ in range(ATTEMPTS):
            resident, hits = self.trial(name, maxmemory, rig)
            excess = resident / budget - 1
            if abs(excess) <= TOLERANCE:
                return hits
            # Memory grows in steps. If none is near the budget, the error is against Tessera.
            if (excess < 0) == (name == TESSERA):
                usable.append((abs(excess), hits))
            maxmemory = max(maxmemory + budget - resident, maxmemory // 2)
        if not usable:
            raise BenchError("no maxmemory fills the budget; raise --scale")
        return min(usable)[1]

    def trial(self, name: str, maxmemory: int, rig: Rig) -> tuple[int, float]:
        limit = ["--maxmemory", str(maxmemory), "--maxmemory-policy", self.policy]
        with rig.start([name], pinned=True, common=limit) as servers:
            server = servers[name]
            warm_up = replace(self.load, options=f"{self.load.options} --seed 2")
            warm_up.run(server, rig, pinned=True)
            if server.info("stats", "evicted_keys") == "0":
                raise BenchError("the warm-up did not fill the cache; raise --scale")
            report = self.load.report(server, rig, pinned=True)
            reads = next(each for each in report["commands"] if each["name"] == "GET")
            return server.resident_bytes(), 100 - 100 * reads["misses"] / reads["count"]
