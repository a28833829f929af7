"""Noisy-MAX (Henrion, 1989; Díez, 1993) and noisy-OR: causes act independently, and the strongest wins."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from pgm_engine.arrays import Flags, Floats, frozen, slices
from pgm_engine.cpds.base import CPD, Average, Parameter
from pgm_engine.cpds.causes import full_table
from pgm_engine.cpds.domains import CATEGORY, PROBABILITY
from pgm_engine.cpds.families.table import Table, pseudo_counts
from pgm_engine.cpds.log_odds import LogOdds
from pgm_engine.cpds.parametrisation import Estimates, Parametrisation
from pgm_engine.cpds.priors import Dirichlet, Prior
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import Axes, Axis, check_size, read_nested, read_rows

if TYPE_CHECKING:
    import pandas as pd

_ABSENT = frozenset(["no", "none", "false", "absent", "off", "0"])
"""Labels of a state that is taken to cause nothing, where a model does not say which states do."""


def absent_first(states: Sequence[str]) -> bool:
    """Whether the state that the causes would produce is one such as `no`, which is seldom meant."""
    return states[0].lower() in _ABSENT and states[-1].lower() not in _ABSENT


class NoisyMax(CPD):
    """An effect whose states run from the strongest to the weakest.

    `causes` is (the parents' states, one parent after another; states), and `leak` is (states,). Neither has
    the parents' axes, so to `fit` the node is one configuration with many numbers.
    """

    type = "noisy_max"
    domain = CATEGORY
    node_keys = ("states", "prior", "support")

    causes = Parameter(PROBABILITY, "By parent and by its state, what that cause gives alone.")
    leak = Parameter(PROBABILITY, "What the effect is when no listed cause acts.")
    parents: tuple[Axis, ...] = ()
    states: tuple[str, ...] = ()
    allowed: Flags | None = None
    """The cells of `links` that are not structural zeros, if the numbers do not show that."""

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """Each parent's number of states."""
        return tuple([len(axis.labels) for axis in self.parents])

    @cached_property
    def links(self) -> Floats:
        """(rows, states) the causes, and then the leak."""
        return frozen(np.concatenate([self.causes, self.leak[None]]))

    @property
    def support(self) -> Flags:
        """The cells of `links` that `fit` may make positive."""
        return self.links > 0 if self.allowed is None else self.allowed

    @property
    def has_learned_zeros(self) -> bool:
        """Whether `fit` may lift any zero of the links."""
        return self._rows.has_learned_zeros

    @cached_property
    def acts(self) -> Flags:
        """(rows,) the links that can give more than the weakest state."""
        return np.asarray(self.support[:, :-1].any(axis=1))

    @cached_property
    def sources(self) -> list[tuple[str, str]]:
        """The parent and its state, for each row of `causes`."""
        return _sources(self.parents)

    @cached_property
    def table(self) -> Floats | None:
        """The conditional table (*parents, states), made on demand. It may raise `TooLargeError`."""
        subject = f"node {self.node.name!r}" if self.node else f"a {self.type} node"
        check_size(f"as a table, {subject} with {len(self.sizes):,} parents", [*self.sizes, len(self.states)])
        return frozen(full_table(self.links, self.sizes)) if self.complete else None

    @property
    def initial(self) -> Floats | None:
        """As `table`, since its parents are all in its own step."""
        return self.table

    def frame(self, parents: Axes, own: Axis) -> pd.DataFrame:
        """A row for each state that causes anything, and one for the leak."""
        import pandas as pd

        sources = _sources(parents)
        rows = np.flatnonzero(self.acts[:-1]) if "causes" in self.parameters else np.arange(0)
        numbers = {sources[row]: self.causes[row] for row in rows}
        numbers |= {("(leak)", ""): self.leak} if "leak" in self.parameters else {}
        index = pd.MultiIndex.from_tuples(numbers, names=["cause", "state"])
        return pd.DataFrame(list(numbers.values()), index, pd.Index(own.labels, name=own.name))

    # Documents

    @classmethod
    def read(cls, fields: Mapping[str, Entry], parents: Axes, own: tuple[str, ...]) -> Self:
        cpd = cls._read_links(fields, parents, own) if own else cls()
        return cpd._with_support(fields["support"]) if own and "support" in fields else cpd

    @classmethod
    def _read_links(cls, fields: Mapping[str, Entry], parents: Axes, own: tuple[str, ...]) -> Self:
        axis, blank = Axis("state", own), cls(parents=tuple(parents), states=own)
        leak = cls._read_row(fields["leak"], axis) if "leak" in fields else None
        if "causes" not in fields:
            return blank.replace(leak=leak)._to_learn(blank._usual_causes())
        places = {
            str(p.name): (p.labels, rows.start) for p, rows in zip(parents, slices(blank.sizes), strict=True)
        }
        nothing = np.eye(1, len(own), len(own) - 1)
        causes, listed, given = nothing.repeat(sum(blank.sizes), axis=0), [], False
        for name, entry in fields["causes"].mapping(what="cause").items():
            if name not in places:
                entry.refuse(f"the cause {name!r} is not one of its parents; add it to 'parents'")
            (labels, first), what = places[name], f"state of {name!r}:"
            entry = entry.by_label()
            if not (entry.is_list or entry.is_mapping):
                entry.refuse(
                    f"say which states of {name!r} are causes: a list of them, or a mapping to their numbers"
                )
            if entry.is_list:
                entry = entry._replace(value=dict.fromkeys(entry.names("state")))
            for label, row in entry.mapping(labels, what).items():
                if row.value is None:
                    listed.append(first + labels.index(label))
                else:
                    causes[first + labels.index(label)], given = cls._read_row(row, axis), True
                if listed and given:
                    row.refuse("give numbers for all of its causes, or for none so that fit learns them")
        if listed:
            return blank.replace(leak=leak)._to_learn(np.isin(np.arange(len(causes)), listed))
        return blank.replace(causes=causes, leak=nothing[0] if leak is None else leak)

    def _with_support(self, entry: Entry) -> Self:
        """With the cells marked 1 allowed too. The marks are keyed as the links are, or shaped as `links`."""
        own, allowed = [Axis("state", self.states)], self.support.copy()
        if not entry.is_mapping:
            return self.replace(allowed=allowed | (read_nested(entry, [self._link_axis], own) > 0))
        parts = entry.fields(self.names)
        if "leak" in parts:
            allowed[-1] |= read_nested(parts["leak"], (), own) > 0
        causes = parts.get("causes", Entry(None)).mapping({str(p.name) for p in self.parents}, "cause")
        for (name, labels), rows in zip(self.parents, slices(self.sizes), strict=True):
            for label, row in causes.get(str(name), Entry(None)).mapping(labels, "state").items():
                allowed[rows.start + labels.index(label)] |= read_nested(row, (), own) > 0
        return self.replace(allowed=allowed)

    @property
    def _link_axis(self) -> Axis:
        return Axis("cause", (*map("=".join, self.sources), "leak"))

    @classmethod
    def _read_row(cls, entry: Entry, own: Axis) -> Floats:
        return read_rows(entry, (), own)

    def _write_row(self, row: Floats) -> object:
        return row.tolist()

    def write(self, parents: Axes | None) -> dict[str, object]:
        fields: dict[str, object] = {}
        if not self.states or (self.allowed is None and not self.complete):
            return fields
        known = "causes" in self.parameters
        if known or not np.array_equal(self.acts[:-1], self._usual_causes()):
            causes: dict[str, dict[str, object]] = {}
            sources = _sources(parents or self.parents)
            for row in np.flatnonzero(self.acts[:-1]):
                name, label = sources[row]
                causes.setdefault(name, {})[label] = self._write_row(self.causes[row]) if known else None
            fields["causes"] = causes if known else {name: list(labels) for name, labels in causes.items()}
        if "leak" in self.parameters and (self.acts[-1] or not known):
            fields["leak"] = self._write_row(self.leak)
        return fields | ({"support": self._write_support(parents)} if self.has_learned_zeros else {})

    def _write_support(self, parents: Axes | None) -> object:
        marks, learned = self.support.astype(int), (self.support & (self.links == 0)).any(axis=1)
        if parents is None:
            return marks
        causes: dict[str, dict[str, object]] = {}
        sources = _sources(parents)
        for row in np.flatnonzero(learned[:-1]):
            causes.setdefault(sources[row][0], {})[sources[row][1]] = marks[row].tolist()
        return ({"causes": causes} if causes else {}) | ({"leak": marks[-1].tolist()} if learned[-1] else {})

    def _usual_causes(self) -> Flags:
        """(rows of `causes`,) every state but one of each parent: a state such as `no`, or else its last."""
        acts = np.ones(sum(self.sizes), dtype=bool)
        for (_, labels), rows in zip(self.parents, slices(self.sizes), strict=True):
            acts[rows][next((k for k, label in enumerate(labels) if label.lower() in _ABSENT), -1)] = False
        return acts

    def _to_learn(self, acts: Flags) -> Self:
        """With these rows of the causes free, and the leak too. Numbers that are given keep their zeros."""
        allowed = np.append(acts, True)[:, None] | (np.arange(len(self.states)) == len(self.states) - 1)
        for name, values in self.parameters.items():
            allowed[_ROWS[name]] = values > 0
        return self.replace(allowed=allowed)

    # Learning. The statistics are expected counts, shaped as `links`, so the links are learned as a table.

    @property
    def _rows(self) -> Table:
        return Table(self.links if self.complete else None, allowed=self.support)

    def _with(self, rows: Table, names: list[str] | None = None) -> Self:
        changes = {name: rows.table[_ROWS[name]] for name in (self.free if names is None else names)}
        return self.replace(**changes, allowed=self.support)

    def forgotten(self, prior: Prior | None = None) -> Self:
        return super().forgotten(prior)._to_learn(self.acts[:-1])

    def start(self, frequencies: Floats, roughness: float, rng: np.random.Generator) -> Self:
        """A complete CPD from which EM can start, given the counts (states,) of the effect."""
        shares = (frequencies + 1) / (frequencies + 1).sum()
        weights = np.tile(shares + np.eye(1, len(shares), len(shares) - 1), (len(self.acts), 1))
        weights[:-1, :-1] += 0.2 / len(shares)
        rows = self._rows.normalised(weights * np.exp(roughness * rng.standard_normal(weights.shape)))
        return self._with(rows, [name for name in self.names if name not in self.parameters])

    def bind(self, prior: Prior | None, parents: Axes, own: Axis, values: Callable[[], Floats]) -> Dirichlet:
        bound = self._rows.bind(prior, [self._link_axis], own, values)
        alpha = bound.alpha * self.acts[:, None]
        for name in self.fixed:
            alpha[_ROWS[name]] = 0
        return Dirichlet(alpha, estimate=bound.estimate)

    def opened(self) -> Self:
        return self._with(self._rows.opened())

    def perturbed(self, rng: np.random.Generator) -> Self:
        return self._with(self._rows.perturbed(rng))

    def refit(self, statistics: Floats, prior: Dirichlet) -> Self:
        return self._with(self._rows.refit(statistics, prior))

    def cases(self, statistics: Floats) -> Floats:
        return np.asarray(statistics[-1].sum())

    def coordinates(self) -> Floats:
        return self._rows.coordinates()

    def information(self, cases: Floats) -> Floats:
        return np.full(self.links.size, 4 * cases)

    def moved(self, step: Floats, prior: Dirichlet) -> Self:
        return self._with(self._rows.moved(step, prior))

    def revived(self, before: Self, least: float) -> Self:
        revived = (rows := self._rows).revived(before._rows, least)
        return self if revived is rows else self._with(revived)

    def log_prior(self, prior: Dirichlet) -> float:
        return self._rows.log_prior(prior)

    def free_parameters(self, prior: Dirichlet) -> int:
        return self._rows.free_parameters(prior)

    def backed_off(self, unreached: Flags, average: Average, given: Self, prior: Dirichlet) -> Self:
        return self

    def levels(self) -> Floats:
        return np.asarray(self.leak @ np.arange(len(self.states)))

    def estimates(self, own: Axis) -> list[Estimates]:
        rows = np.flatnonzero(self.acts[:-1])
        labels = tuple(f"{'='.join(self.sources[row])}: {state}" for row in rows for state in own.labels)
        return [
            Estimates("causes", labels, self.causes[rows].reshape(1, -1), PROBABILITY),
            Estimates("leak", own.labels, self.leak[None], PROBABILITY),
        ]

    def parametrisation(self, statistics: Floats, prior: Dirichlet, weight_scale: float) -> Parametrisation:
        return _LinkOdds(self, LogOdds(self._rows, statistics, pseudo_counts(prior), weight_scale))


class NoisyOr(NoisyMax):
    """Noisy-MAX with two states, where the first one's probability stands for a row."""

    type = "noisy_or"

    @classmethod
    def _read_row(cls, entry: Entry, own: Axis) -> Floats:
        if entry.is_list or entry.is_mapping:
            return read_rows(entry, (), own)
        if not 0 <= (p := entry.number()) <= 1:
            entry.refuse(f"{entry.place[-1]!r} takes a probability from 0 to 1, not {p:g}")
        return np.array([p, 1 - p])

    def _write_row(self, row: Floats) -> object:
        return row.item(0) if row[1] == 1 - row[0] else row.tolist()

    def _with(self, rows: Table, names: list[str] | None = None) -> Self:
        # Where only rounding is lost, a learned row becomes one that a single number gives back exactly.
        first, second = rows.table.T
        second = np.where(np.abs(1 - first - second) <= 1e-12 * second, 1 - first, second)
        return super()._with(Table(np.column_stack([first, second])), names)


def _sources(parents: Axes) -> list[tuple[str, str]]:
    return [(str(name), label) for name, labels in parents for label in labels]


_ROWS: dict[str, slice | int] = {"causes": slice(-1), "leak": -1}


class _LinkOdds(Parametrisation):
    """The log-odds of all the links as one row, since what each cause gave is never seen."""

    def __init__(self, cpd: NoisyMax, rows: LogOdds) -> None:
        self.cpd, self.rows = cpd, rows
        for name in cpd.fixed:
            rows.information[_ROWS[name]] = 0
        self.information, self.units, self.steps = (
            x.reshape(1, -1) for x in (rows.information, rows.units, rows.steps)
        )
        self.tied, notes = np.zeros(cpd.links.size, dtype=bool), rows.notes["table"]
        self.notes = {"causes": notes[:-1][cpd.acts[:-1]].ravel(), "leak": notes[-1]}

    def at(self, step: Floats) -> NoisyMax:
        return self.cpd._with(self.rows.at(step.reshape(self.cpd.links.shape)))

    def gradient(self, cpd: NoisyMax, statistics: Floats) -> Floats:
        return self.rows.gradient(cpd._rows, statistics).reshape(1, -1)
