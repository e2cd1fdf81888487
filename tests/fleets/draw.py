"""Draws a fleet, a door, an update and a background from a seed."""

import math
import random
from dataclasses import dataclass

from tests.fleets.backgrounds import BACKGROUNDS
from tests.fleets.updates import BAD, GOOD

DOORS = ("roll", "library", "rule")


@dataclass(frozen=True)
class App:
    name: str
    kind: str
    replicas: int
    start: float  # in seconds
    pdb: dict | None = None
    apart: bool = False  # no two of its pods on one node
    broken: str = ""  # from the start: "image" or "probe"
    recreate: bool = False

    @property
    def floor(self):
        """The Ready pods that it can keep while there is room."""
        if self.broken or (self.replicas == 1 and (self.recreate or self.kind == "StatefulSet")):
            return 0
        return self.replicas // 2 + 1 if self.kind == "StatefulSet" and self.replicas > 2 else 1


@dataclass(frozen=True)
class Scene:
    seed: int
    nodes: int
    apps: tuple
    room: str  # "much"; "little": for one node's pods; "none": not even that
    door: str
    width: int
    update: str
    background: str

    @property
    def is_good(self):
        return self.update in GOOD

    @property
    def slots(self):
        """How many pods of apps a node takes. Each Deployment may run one more for a while."""
        pods = sum(app.replicas for app in self.apps)
        if self.room == "none":
            return math.ceil((pods + 1) / self.nodes)
        spare = sum(app.kind == "Deployment" for app in self.apps)
        return pods * 2 if self.room == "much" else math.ceil((pods + spare) / (self.nodes - 1))

    @property
    def can_spare(self):
        return self.room != "none" or self.background == "autoscaler"

    def __str__(self):
        return f"{self.nodes} nodes, {self.room} room, {self.door} {self.width} wide, {self.update}, {self.background}"


def draw(seed):
    rng = random.Random(seed)
    update = rng.choice(sorted(GOOD if rng.random() < 0.5 else BAD))
    room = rng.choices(("much", "little", "none"), (5, 3, 2))[0]
    # A background never takes away room that is needed, nor does to another node what the update does to its own.
    fitting = [
        name
        for name in BACKGROUNDS
        if (room == "much" or name not in ("a node is deleted", "a node fails"))
        and (update in GOOD or not name.endswith("fails"))
    ]
    background = rng.choice(fitting)
    with_pdbs = room != "none" or background == "autoscaler"  # or no order of nodes could keep them
    apps = [_app(rng, f"app{number}", with_pdbs) for number in range(rng.randint(2, 4))]
    apps.append(App("web", "Deployment", rng.randint(2, 4), 0.5))
    if rng.random() < 0.4:
        kind, how = rng.choice(("Deployment", "StatefulSet")), rng.choice(("image", "probe"))
        apps.append(App("broken", kind, rng.randint(1, 2), 0.3, broken=how))
    door, width = rng.choice(DOORS), rng.choice((1, 1, 2, 3))
    return Scene(seed, rng.randint(4, 6), tuple(apps), room, door, width, update, background)


def _app(rng, name, with_pdbs):
    start, has_pdb = rng.choice((0.3, 0.3, 1, 3)), with_pdbs and rng.random() < 0.4
    if rng.random() < 0.35:
        replicas = rng.choice((1, 2, 3, 3))
        pdb = {"maxUnavailable": 1} if has_pdb else None
        return App(name, "StatefulSet", replicas, start, pdb, apart=with_pdbs and replicas > 1 and rng.random() < 0.5)
    replicas = rng.choice((1, 1, 2, 3))
    pdb = rng.choice(({"minAvailable": 1}, {"maxUnavailable": 1})) if has_pdb else None
    return App(name, "Deployment", replicas, start, pdb, recreate=not pdb and rng.random() < 0.15)
