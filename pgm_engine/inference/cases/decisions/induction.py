"""Backward induction on an influence diagram, planned as one program. Shapes only.

A set of variables is an integer with a bit for each, as every stage has sets that reach back to the first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from pgm_engine.engines.junction.expectations import UNIT, Expectation, Expectations, Tensor
from pgm_engine.engines.junction.schedule import Scope
from pgm_engine.errors import Argument, ModelError, TooLargeError, listing
from pgm_engine.lowering.chains import Chains
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import Network
from pgm_engine.model.decisions import knowledge
from pgm_engine.model.diagram import with_role
from pgm_engine.resources import require_memory

POLICY_BYTES = 64
"""For each option in each situation: its values in the arena, and the work of making a policy from them."""
_INPUT_BYTES = 64
_MANY_PRODUCTS = 20_000
"""Beyond this, it may be quicker to take the expectation of each utility by itself."""


class Situation(NamedTuple):
    """Which variables have findings, without their values."""

    observed: frozenset[str]
    cut: frozenset[str]
    """Those that are set: by an intervention, as inputs, or as decisions that have been taken."""
    negative: frozenset[str]
    """The noisy nodes that are observed in their weakest state."""
    weighed: tuple[str, ...]
    """Those with a likelihood."""
    told: tuple[tuple[str, str], ...] = ()
    """Further arcs of information, each from a variable to a decision."""


class Induction:
    """Solves the decisions from the last to the first.

    The utilities that a decision affects are averaged over all that it does not know, and maximised over
    its options. The result takes their place, as a utility of the observations that were requisite.

    Attributes:
        tables: The node and the scope of each of the program's first inputs, those of the `chains` last.
            The likelihoods come next, and then the utilities.
        stages: For each open decision, from the first, its options' values (*requisite, options).
        options: The expected utility of each option of the first decision, if it is taken whatever is seen.
        best: The best expected utility, with the probability of the evidence.
    """

    def __init__(
        self, model: Network, factors: Factors, situation: Situation, memory_limit: float | None
    ) -> None:
        index, self._names, self._limit = factors.index, list(factors.index), memory_limit
        cut = {index[name] for name in situation.cut}
        sliced = cut.union(index[name] for name in situation.observed)
        pending = [index[name] for name in with_role(model, "decision") if name not in situation.cut]
        self._known = {index[d]: mask for d, mask in knowledge(model, index, situation.told).items()}
        self._ancestors: dict[int, int] = {}
        assert isinstance(factors.model, Network)
        for v in map(index.__getitem__, factors.model.order):
            self._ancestors[v] = 1 << v | self._ancestry(() if v in cut else factors.parents[v])
        weighed = [index[name] for name in situation.weighed]
        self.evidence = self._ancestry([*sliced, *weighed])
        scopes = [tuple(index[p] for p in model.parents[name]) for name in with_role(model, "utility")]
        known = reduce(or_, self._known.values(), 0)
        needed = self.evidence | self._ancestry([*_members(known), *(v for scope in scopes for v in scope)])

        chance = sorted((factors.scopes.keys() & _members(needed)) - cut.union(pending))
        effects = {v: factors.parents[v] for v in chance if v in factors.noisy}
        self.chains = chains = Chains(effects, factors.cards, {index[name] for name in situation.negative})
        self.tables = [(v, factors.scopes[v]) for v in chance if v not in effects]
        owners = (v for v, parents in effects.items() for _ in range(1 + len(parents)))
        self.tables += zip(owners, chains.scopes, strict=True)
        cards = [1 if v in sliced else card for v, card in enumerate(factors.cards)]
        self.program = program = Expectations((*cards, *chains.cards), chains.sweep)
        owned = [(v, program.tensor(scope)) for v, scope in self.tables]
        owned += [(v, program.tensor(factors.likelihoods[v])) for v in weighed]
        utilities = [program.tensor(scope) for scope in scopes]
        self._holders: dict[int, list[tuple[int, Tensor]]] = defaultdict(list)
        for owner, tensor in owned:
            for v in tensor.scope:
                self._holders[v].append((owner, tensor))
        self._bytes = _INPUT_BYTES * program.cells

        affected = _mask(pending)
        constant = self._expect([u for u in utilities if not self._ancestry(u.scope) & affected], 0, ())
        if self.evidence:
            chances = [tensor for owner, tensor in owned if self.evidence >> owner & 1]
            constant = program.step(constant, program.add(program.plan(chances, ())), ())
        pool = {u: ancestry for u in utilities if (ancestry := self._ancestry(u.scope)) & affected}
        stages, self.options = {}, UNIT
        while pending:
            d, known, relevant = self._last(pending, pool)
            pending.remove(d)
            requisite = self._requisite(d, known, relevant)
            stages[d] = self._expect(relevant, known | 1 << d, (*requisite, d))
            pool = {u: ancestry for u, ancestry in pool.items() if not ancestry >> d & 1}
            if not pending:
                blind = self._expect(relevant, 1 << d, (d,)) if requisite else stages[d]
                self.options = program.step(blind, self._with(constant, pool), (d,))
            pool[program.step(stages[d], UNIT, requisite, maximise=True)] = self._ancestry(requisite)
        self.stages = dict(reversed(stages.items()))
        self.best = self._with(constant, pool)
        self.rest = require_memory(self._bytes + program.bytes, memory_limit, "solving this diagram")
        """The limit on memory for what is made from the solution."""

    def _with(self, constant: Tensor, utilities: Collection[Tensor]) -> Tensor:
        return self.program.step(constant, self._expect(list(utilities), 0, ()), ())

    def _ancestry(self, variables: Iterable[int]) -> int:
        """The variables and their ancestors, not passing a decision."""
        return reduce(or_, map(self._ancestors.__getitem__, variables), 0)

    def _last(self, pending: list[int], pool: Mapping[Tensor, int]) -> tuple[int, int, list[Tensor]]:
        """A decision whose best policy depends on no pending one's, what it knows, and its utilities."""
        recalled = reduce(or_, (self._known[d] for d in pending), 0)
        everyone, stuck = _mask(pending), []
        for d in (d for d in reversed(pending) if not recalled >> d & 1):
            known = self._known[d]
            # Whoever knows all that another decision knows can work out what it will choose.
            while deduced := [
                e for e in _members(everyone & ~known & ~(1 << d)) if not self._known[e] & ~known
            ]:
                known |= _mask(deduced)
            relevant = [u for u, ancestry in pool.items() if ancestry >> d & 1]
            unknown = reduce(or_, (pool[u] for u in relevant), 0) & everyone & ~known & ~(1 << d)
            if not unknown:
                return d, known, relevant
            stuck = sorted([d, _members(unknown)[-1]])
        first, second = (self._names[d] for d in stuck)
        raise ModelError(
            f"the decisions {first!r} and {second!r} have no order, though they affect the same utility and "
            "each knows something that the other does not. Make the earlier one a parent of the later"
        )

    def _requisite(self, d: int, known: int, utilities: list[Tensor]) -> Scope:
        """The observations that d-separation cannot rule out, if a policy over them fits in memory."""
        tensors = self._connected(utilities, known | 1 << d)
        requisite = tuple(sorted({v for tensor in tensors for v in tensor.scope if known >> v & 1}))
        needed = POLICY_BYTES * self.program.size((*requisite, d))
        require_memory(
            needed,
            self._limit,
            f"the policy of {self._names[d]!r}",
            f"It depends on {len(requisite)} variables: {listing(self._names[v] for v in requisite)}. ",
            "Give some of them as evidence, or raise ",
            Argument("memory_limit"),
            ".",
        )
        self._bytes += needed
        return requisite

    def _connected(self, utilities: Sequence[Tensor], known: int) -> list[Tensor]:
        """The utilities, and the tables and likelihoods that their expectation given `known` depends on."""
        variables = [v for tensor in utilities for v in tensor.scope]
        not_barren = self.evidence | self._ancestry([*variables, *_members(known)])
        tensors = dict.fromkeys(utilities)
        for v in variables:
            if not known >> v & 1:
                known |= 1 << v
                for owner, tensor in self._holders[v]:
                    if not_barren >> owner & 1 and tensor not in tensors:
                        tensors[tensor] = None
                        variables += tensor.scope
        return list(tensors)

    def _expect(self, utilities: list[Tensor], known: int, keep: Scope) -> Tensor:
        """(*keep) the expected sum of some utilities given `known`, of which `keep` is what matters."""
        if not (utilities or keep):
            return UNIT
        program = self.program

        def plan(some: Sequence[Tensor]) -> Expectation:
            tensors = self._connected(some, known)
            held = {v for tensor in tensors for v in tensor.scope}
            return program.plan(tensors, keep if some is utilities else tuple(v for v in keep if v in held))

        try:
            together: Expectation | None = plan(utilities)
        except TooLargeError:
            together = None
        if together and (together.products < _MANY_PRODUCTS or len(utilities) == 1):
            return program.add(together)
        parts = [plan([u]) for u in utilities]
        if together and together.products <= sum(part.products + program.size(keep) for part in parts):
            return program.add(together)
        return reduce(lambda total, part: program.step(total, program.add(part), keep), parts, UNIT)


def _mask(variables: Iterable[int]) -> int:
    return reduce(or_, (1 << v for v in variables), 0)


def _members(mask: int) -> list[int]:
    return [v for v, bit in enumerate(f"{mask:b}"[::-1]) if bit == "1"]
