"""The network that the resamples of `arc_strength` agree on."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgm_engine.arrays import Flags
from pgm_engine.data.labels import Matcher
from pgm_engine.data.reader import ExperimentReading
from pgm_engine.data.source import Data
from pgm_engine.errors import Argument, DataError, ModelError, PGMError, listing
from pgm_engine.kernels.structure.table_scores import MAX_FAMILY_CELLS
from pgm_engine.learning.structure.constraints import Constraints
from pgm_engine.learning.structure.graph_fit import StructureFit
from pgm_engine.learning.structure.strength import read_problem
from pgm_engine.learning.structure.verbs import learn_structure
from pgm_engine.options import takes

_COLUMNS = ["parent", "child", "strength", "direction"]


class Link(NamedTuple):
    """Two variables, named in the direction that more resamples gave them."""

    parent: str
    child: str
    strength: float
    direction: float


@takes(ExperimentReading, without=["likelihood"], passed_to=learn_structure)
def averaged_network(
    strengths: pd.DataFrame, data: Data, threshold: float = 0.5, **options: Any
) -> StructureFit:
    """The network of the strong links, fitted to the table. Give it the options that `arc_strength` had.

    Its arcs follow the resamples' directions as far as a DAG can, and make no collider that those lack.

    Args:
        strengths: What `arc_strength` returned.
        data: The table.
        threshold: The strength that a link must exceed. The default keeps the links that Scutari and
            Nagarajan's (2013) estimate does.

    Returns:
        A `StructureFit`, as from `learn_structure`.

    Raises:
        DataError: The strengths are not such a frame, or name a column that the table lacks.
        ModelError: The options rule out one of the links.

    >>> import pgm_engine as pgm
    >>> rows = pgm.sample(pgm.example("sprinkler"), 2000, seed=0)
    >>> pgm.averaged_network(pgm.arc_strength(rows, 20), rows).model.parents["grass"]
    ('sprinkler', 'rain')
    """
    links, problem = strong_links(strengths, threshold), read_problem(data, options)
    names, rules = Matcher(problem.variables), problem.rules
    leanings: list[dict[int, float]] = [{} for _ in problem.variables]
    pairs = [(b, a, 1.0) for a, b in np.argwhere(rules.required).tolist()]
    for link in links:
        a, b = (names.exact[names.name(name, "column")] for name in link[:2])
        if not (rules.allowed[b, a] or (rules.allowed[a, b] and link.direction < 1)):
            raise ModelError(
                f"the arc {link.parent} -> {link.child} is strong, and these options rule it out. "
                "Give the options that arc_strength had, such as ",
                Argument("bins"),
            )
        pairs.append((a, b, 2 * link.direction - 1))
    for a, b, leaning in pairs:
        leanings[b].setdefault(a, leaning)
        leanings[a].setdefault(b, -leaning)
    return problem.fit(_oriented(leanings, rules, problem.cards))


def strong_links(strengths: pd.DataFrame, threshold: float) -> list[Link]:
    """Each link of more than that strength once, the strongest first."""
    if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise PGMError(Argument("threshold"), f" is a share, from 0 to 1, not {threshold!r}")
    if not isinstance(strengths, pd.DataFrame) or any(list(strengths).count(name) != 1 for name in _COLUMNS):
        raise DataError(
            f"the strengths are a frame with the columns {listing(_COLUMNS)}, as from arc_strength"
        )
    shares = strengths[_COLUMNS[2:]].apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    for row, k in np.argwhere(~((shares >= 0) & (shares <= 1))):
        raise DataError(f"in row {row} of the strengths, {_COLUMNS[2 + k]!r} is not a share from 0 to 1")
    links: dict[frozenset[str], Link] = {}
    ends, strong = strengths[_COLUMNS[:2]].to_numpy(), np.flatnonzero(shares[:, 0] > threshold)
    for row in strong[np.argsort(-shares[strong, 0], kind="stable")]:
        (a, b), (strength, direction) = map(str, ends[row]), shares[row].tolist()
        link = Link(a, b, strength, direction) if direction >= 0.5 else Link(b, a, strength, 1 - direction)
        links.setdefault(frozenset([a, b]), link)
    return list(links.values())


def _oriented(leanings: list[dict[int, float]], rules: Constraints, cards: list[int]) -> Flags:
    """A DAG (child, parent), made by taking off the node that best serves as a sink (Dor and Tarsi, 1992).

    `leanings[v][u]` is the share of resamples with u -> v, less the share with v -> u. Each node has its
    required links first, and then the strongest. They are used up.
    """
    n = len(leanings)

    def cost(v: int) -> tuple[int, int, float]:
        """What it would break, and how many arcs and colliders it would make against the resamples."""
        own = leanings[v]
        colliders = (1 - max(min(own[a], own[b]), 0) for a, b in combinations(own, 2) if a not in leanings[b])
        return (
            sum(bool(rules.required[u, v]) for u in own),
            sum(not rules.allowed[v, u] for u in own),
            sum(max(-leaning, 0) for leaning in own.values()) + sum(colliders),
        )

    arcs, costs = np.zeros((n, n), dtype=bool), {v: cost(v) for v in range(n - 1, -1, -1)}
    while costs:
        del costs[sink := min(costs, key=costs.__getitem__)]
        allowed = (u for u in leanings[sink] if rules.allowed[sink, u])
        arcs[sink, _with_room(sink, allowed, rules.most_parents, cards)] = True
        for u in leanings[sink]:
            del leanings[u][sink]
        costs |= {u: cost(u) for u in leanings[sink]}
    return arcs


def _with_room(child: int, parents: Iterable[int], most: int, cards: list[int]) -> list[int]:
    """The first parents, as far as the limits on their number and on the table's size allow."""
    kept: list[int] = []
    for parent in parents:
        if len(kept) < most and math.prod(cards[v] or 1 for v in (child, parent, *kept)) <= MAX_FAMILY_CELLS:
            kept.append(parent)
    return kept
