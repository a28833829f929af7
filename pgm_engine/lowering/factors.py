"""A network as the engine sees it: numbered variables, tables, and likelihoods of continuous leaves."""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from copy import copy
from functools import cached_property
from itertools import accumulate
from typing import Protocol, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds.families.noisy_max import NoisyMax
from pgm_engine.data.labels import Vocabulary
from pgm_engine.engines.junction.engine import Arenas, Engine
from pgm_engine.engines.junction.layout import Layout, Shapes
from pgm_engine.engines.junction.schedule import Schedule, Scope
from pgm_engine.engines.junction.search import Limits, best_tree, tree_cost, tree_order, wide_layout
from pgm_engine.engines.junction.slicing import WideLayout, restricted
from pgm_engine.engines.junction.support import Domains, possible_states
from pgm_engine.engines.junction.wide import WideEngine
from pgm_engine.errors import ModelError, TooLargeError
from pgm_engine.lowering.chains import Chains
from pgm_engine.model import MarkovNetwork, Model, Network, Node
from pgm_engine.resources import collector_paused

T = TypeVar("T")

MAX_PLANS = 32
MAX_PLAN_BYTES = 512 << 20
"""A model forgets its oldest plans beyond the first limit, and empties them beyond the second."""
_WIDE = 2e6
"""The cells beyond which a plan is annealed. For a Markov network, which needs exponents, a tenth of that."""
_LONG = 2000
"""Beyond this many nodes in a Bayesian network that bound grows with them, as annealing's own cost does."""
_QUICK = 20e6
"""The nanoseconds below which a Bayesian network gains nothing from the wide engine."""
_REUSED = 10e6
"""The nanoseconds of annealing that a whole network's plan is worth, since later queries use it too."""
_MANY_CAUSES = 64
HELPERS = -1
"""Among the variables to be summed out, this stands for all the helpers of noisy nodes."""


class _Tables(dict[int, Floats]):
    """A noisy node's table is made only if it is asked for by its key, which no plan here does."""

    noisy: dict[int, NoisyMax]

    def __missing__(self, v: int) -> Floats:
        return cast(Floats, self.noisy[v].table)


class _Plan(Protocol):
    @property
    def arenas(self) -> Arenas: ...


class Factors:
    """Get it with `model.derived(Factors)`. Nodes are numbered in declared order.

    A continuous node counts as a variable with one state, and its likelihood is over its parents.
    """

    @collector_paused()
    def __init__(self, model: Model) -> None:
        if not isinstance(model, Network | MarkovNetwork):
            raise ModelError(
                f"this takes a network, and the model is {model.kind}: "
                "use filter, smooth or viterbi on its sequences, or unroll it first"
            )
        self.model, self.original = model, self
        self.vocabulary = model.derived(Vocabulary)
        self.nodes = list(model.nodes.values())
        self.index = index = {name: v for v, name in enumerate(model.nodes)}
        model.require_states()
        self.cards = tuple(len(node.states) or 1 for node in self.nodes)
        self.parents = [tuple(index[p] for p in node.discrete_parents) for node in self.nodes]
        self.likelihoods = [(v,) if node.discrete else self.parents[v] for v, node in enumerate(self.nodes)]
        self.directed = isinstance(model, Network)
        self.noisy = _noisy(self.nodes)
        self.many_causes = sum(len(self.parents[v]) for v in self.noisy) > _MANY_CAUSES
        """Whether the noisy nodes have so many parents that each case should get a plan of its own."""
        self.helpers = frozenset([HELPERS] if self.noisy else [])
        """What a plan that maximises must sum out."""
        self.scopes: dict[int, Scope]
        """Of the tables: by node, or in a Markov network by factor."""
        if isinstance(model, MarkovNetwork):
            scopes = [tuple(index[name] for name in factor.scope) for factor in model.factors]
            loose = sorted(set(index.values()).difference(*scopes))
            self.scopes = dict(enumerate([*scopes, *((v,) for v in loose)]))
        else:
            self.scopes = {v: (*self.parents[v], v) for v, node in enumerate(self.nodes) if node.discrete}
        widths = (math.prod(self.cards[v] for v in scope) for scope in self.likelihoods)
        self.starts = [0, *accumulate(widths)]
        """Where each node's likelihood, and its posterior, lies in a row of all of them."""
        self._plans: OrderedDict[Hashable, object] = OrderedDict()
        self.holding: WeakKeyDictionary[_Plan, float] = WeakKeyDictionary()
        """The bytes of each plan that has run, oldest first."""
        self._lock = threading.RLock()
        self.refusal: Callable[[], Exception] | None = None
        """Where findings have been gathered into blocks, the error that names them if they are impossible."""

    @cached_property
    def tables(self) -> dict[int, Floats]:
        model = self.model
        if isinstance(model, Network):
            model.require_parameters()
            # An input is always observed, so its table of ones adds nothing.
            tables = _Tables(
                (v, np.ones(self.cards[v]) if node.role == "input" else node.cpd.parameters["table"])
                for v, node in enumerate(self.nodes)
                if v in self.scopes and v not in self.noisy
            )
            tables.noisy = self.noisy
            return tables
        given = [factor.table for factor in model.factors]
        return {k: given[k] if k < len(given) else np.ones(self.cards[s[0]]) for k, s in self.scopes.items()}

    def with_nodes(self, nodes: list[Node]) -> Factors:
        """For the same network with other numbers. The two share their plans."""
        assert isinstance(self.model, Network)
        twin = copy(self)
        vars(twin).pop("tables", None)
        twin.model = model = Network.unchecked({node.name: node for node in nodes}, self.model.order)
        twin.nodes, twin.vocabulary, twin.original = nodes, model.derived(Vocabulary), self.original
        twin.noisy = self.noisy and _noisy(nodes)
        model.keep(Factors, twin)
        return twin

    @cached_property
    def log_divisors(self) -> list[float]:
        """For a Markov network, what to divide each factor by so that no partial sum passes 1."""
        if self.directed:
            return []
        divisors, seen = [], set[int]()
        for k, scope in self.scopes.items():
            states = math.prod(self.cards[v] for v in scope if v not in seen)
            divisors.append(math.log(self.tables[k].max() or 1) + math.log(states))
            seen.update(scope)
        return divisors

    @cached_property
    def with_children(self) -> frozenset[int]:
        return frozenset[int]().union(*self.parents)

    def cut(self, do: Collection[str]) -> frozenset[int]:
        """The variables that interventions set, which lose their parents."""
        if do and not self.directed:
            raise ModelError("an intervention cuts a node's incoming arcs, and a Markov network has none")
        return frozenset(map(self.index.__getitem__, do))

    def ancestors(self, variables: Iterable[int], cut: Collection[int] = ()) -> frozenset[int]:
        """The variables with their ancestors, not passing those in `cut`. All other nodes are barren."""
        if not self.directed:
            return frozenset(range(len(self.nodes)))
        reached = set(variables)
        pending = list(reached)
        for v in pending:
            if v in cut:
                continue
            for parent in self.parents[v]:
                if parent not in reached:
                    reached.add(parent)
                    pending.append(parent)
        return frozenset(reached)

    def compiled(self, key: Hashable, make: Callable[[], T]) -> T:
        """The plan for a key, made if it is not among the recent ones. A refusal is remembered too."""
        with self._lock:
            plan = self._plans.get(key)
            if plan is None:
                try:
                    with collector_paused():
                        plan = make()
                except TooLargeError as error:
                    plan = TooLargeError(error)  # a copy, which holds no traceback
                while len(self._plans) >= MAX_PLANS:
                    self._plans.popitem(last=False)
                self._plans[key] = plan
            self._plans.move_to_end(key)
        if isinstance(plan, TooLargeError):
            raise TooLargeError(plan)
        return cast(T, plan)

    def whole(self, keep: Scope = (), summed: frozenset[int] = frozenset()) -> Compiled:
        """The plan over all nodes, which serves any evidence."""
        return self.compiled((keep, summed), lambda: Compiled(self, keep=keep, summed=summed))

    def make_room(self, plan: _Plan, needed: float, limit: float) -> None:
        """Before a plan runs, empty the others until they fit beside it. One call may go through many."""
        with self._lock:
            self.holding.pop(plan, None)
            excess = sum(self.holding.values()) - min(limit - needed, MAX_PLAN_BYTES)
            for other in list(self.holding) if excess > 0 else ():
                if excess > 0:
                    excess -= self.holding.pop(other)
                    other.arenas.release()
                    vars(other).pop("engine", None)
            self.holding[plan] = needed


def _noisy(nodes: list[Node]) -> dict[int, NoisyMax]:
    return {v: node.cpd for v, node in enumerate(nodes) if isinstance(node.cpd, NoisyMax)}


def _require_explainable(factors: Factors, effects: Iterable[int], spared: Collection[int]) -> None:
    """With its helpers summed out, an effect ties all its maximised causes together, as its table would."""
    for v in effects:
        cards = [factors.cards[u] for u in factors.parents[v] if u not in spared]
        if math.prod(cards) >= 2**32:
            raise TooLargeError(
                f"an explanation must weigh every combination of {len(cards):,} causes of "
                f"{factors.nodes[v].name!r}. Explain a few variables with marginal_map instead"
            )


class Compiled:
    """A plan for some of a network's nodes, which is laid out when first needed.

    `sliced` variables are observed and have only their observed state. Those in `cut` are set by an
    intervention and have lost their parents. Noisy nodes run as `chains`, whose tables follow the others,
    and the `negative` ones are sliced to their weakest state.
    """

    def __init__(
        self,
        factors: Factors,
        nodes: Collection[int] | None = None,
        sliced: Collection[int] = (),
        cut: Collection[int] = (),
        keep: Scope = (),
        summed: frozenset[int] = frozenset(),
        negative: Collection[int] = (),
    ) -> None:
        self.factors, self.sliced = factors.original, sliced
        self.nodes = list(range(len(factors.nodes))) if nodes is None else sorted(nodes)
        keys = [k for k in factors.scopes if nodes is None or not factors.directed or k in nodes]
        effects = {k: factors.parents[k] for k in keys if k in factors.noisy and k not in cut}
        self.chains = chains = Chains(effects, factors.cards, negative)
        if HELPERS in summed:
            _require_explainable(factors, effects.keys() - negative, {*sliced, *summed})
            helpers = range(len(factors.cards), len(factors.cards) + len(chains.cards))
            summed = summed.union(helpers) - {HELPERS}
        self.keys = [k for k in keys if k not in effects]
        """Which of the network's tables it has."""
        self.shapes = Shapes(
            (*(1 if v in sliced else card for v, card in enumerate(factors.cards)), *chains.cards),
            tuple(factors.likelihoods[v] for v in self.nodes),
            (*((k,) if k in cut else factors.scopes[k] for k in self.keys), *chains.scopes),
            keep,
            summed,
        )
        wide = _WIDE * max(len(self.nodes) / _LONG, 1) if factors.directed else _WIDE / 10
        self._wide = math.inf if summed else wide
        self._reused = _REUSED * (nodes is None)  # a plan for one question may never be used again
        effort = 0.01 if nodes is not None else 0.3 if keep or summed or effects else 1.0
        self._order, self.cells = self.shapes.search(effort, chains.sweep, self._wide)
        self.is_wide = self.cells > (max(wide, _WIDE) if summed else wide)

    @cached_property
    @collector_paused()
    def layout(self) -> Layout | WideLayout:
        if not self.is_wide:
            return Layout(self.shapes, self._order)
        domains, tree = self._annealed
        if self.factors.directed and tree_cost(self.shapes, tree) < _QUICK:
            return Layout(self.shapes, tree)
        return wide_layout(self.shapes, domains, tree, Limits())

    @property
    def order(self) -> list[int]:
        """The elimination order that it amounts to. Variables with one possible state are left out."""
        if not self.is_wide:
            return self._order
        return tree_order(restricted(self.shapes, self._annealed[0]), self._annealed[1])

    def within(self, limits: Limits, domains: Domains) -> Compiled:
        """The same plan on the possible states alone, and as near to the limits as slicing brings it."""
        twin = copy(self)
        for name in ("arenas", "bytes", "slots", "engine"):
            vars(twin).pop(name, None)
        twin.layout = wide_layout(self.shapes, domains, self._tree(domains, limits.time), limits)
        return twin

    @cached_property
    def _annealed(self) -> tuple[Domains, Schedule]:
        # A Bayesian network's plans also serve other numbers, and derivatives at its zeros.
        fixed = not self.factors.directed and not self.sliced
        domains = possible_states(self.shapes, list(self.factors.tables.values())) if fixed else ()
        return domains, self._tree(domains, Limits().time)

    def _tree(self, domains: Domains, time: float) -> Schedule:
        shapes, order = restricted(self.shapes, domains), self._order
        if any(len(states) == 1 for _, states in domains):  # the graph has changed
            order = shapes.search(0.01, self.chains.sweep, self._wide)[0]
        return best_tree(shapes, order, time, self._reused)

    @cached_property
    def bytes(self) -> int:
        return self.layout.bytes

    @cached_property
    def arenas(self) -> Arenas:
        return Arenas(self.layout)

    def engine_for(self, tables: list[Floats], log_divisors: Sequence[float] = ()) -> Engine | WideEngine:
        return (Engine if isinstance(self.layout, Layout) else WideEngine)(self.arenas, tables, log_divisors)

    @cached_property
    @collector_paused()
    def slots(self) -> Ints:
        """One for each node: fed by that node's row of the codes, and asked for its posterior."""
        nodes, starts = self.factors.nodes, self.factors.starts
        return self.layout.slots(
            (v if nodes[v].discrete and v not in self.sliced else -1, False, starts[v]) for v in self.nodes
        )

    @cached_property
    def positions(self) -> dict[int, int]:
        """Each node's row of `slots`."""
        return {v: row for row, v in enumerate(self.nodes)}

    @cached_property
    def engine(self) -> Engine | WideEngine:
        """With the network's own tables."""
        tables = [*(self.factors.tables[k] for k in self.keys), *self.chains.tables(self.factors.noisy)]
        return self.engine_for(tables, self.factors.log_divisors)
