"""The choice between the two engines for sequences, from their plans' costs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from pgm_engine.errors import PGMError, TooLargeError, unknown, wrong_kind
from pgm_engine.inference.dynamic.base import SequenceEngine
from pgm_engine.inference.dynamic.flat_dynamic import FlatDynamic
from pgm_engine.inference.dynamic.hierarchy_engines import FlatHierarchy, LayeredPlan, least_layered_cost
from pgm_engine.inference.dynamic.slice_engine import SlicePlan
from pgm_engine.model import DynamicNetwork, HierarchicalHMM, Model
from pgm_engine.model.base import require_model
from pgm_engine.resources import format_bytes, format_time, memory_budget, require_memory

ENGINES = ("hmm", "junction_tree")
_LEAST_TREE_COST = 400.0
"""No junction-tree plan smooths a step in fewer nanoseconds, so a cheaper flat form needs no rival."""


class Form(Protocol):
    """A model's shapes on one engine."""

    name: str
    cost: float
    """Rough nanoseconds to smooth one step."""
    bytes: int
    row_cells: int
    """The floats that smoothing keeps for each step."""

    def bind(self, cpds: Mapping[str, Any], do: Collection[str] = ()) -> SequenceEngine: ...


@dataclass(frozen=True)
class SequencePlan:
    """What each engine would cost for a dynamic model, and which one `engine="auto"` takes."""

    engine: str
    flat_states: int
    costs: Mapping[str, float]
    """Each engine's estimated nanoseconds to smooth one step; infinite if it could not be planned."""
    bytes: Mapping[str, float]
    """Each engine's memory, apart from what it keeps for each step."""

    @property
    def reason(self) -> str:
        parts = [
            f"{name} costs about {format_time(self.costs[name])} a step in {format_bytes(self.bytes[name])}"
            if self.costs[name] < float("inf")
            else f"{name} is too large to plan"
            for name in ENGINES
        ]
        return f"with {self.flat_states:,} flat states, {parts[0]}, and {parts[1]}"

    def __repr__(self) -> str:
        return f"<SequencePlan: {self.engine}; {self.reason}>"


def sequence_plan(model: Model, memory_limit: float | None = None) -> SequencePlan:
    forms = {name: _form_or_none(model, name) for name in ENGINES}
    costs = {name: form.cost if form else float("inf") for name, form in forms.items()}
    sizes = {name: form.bytes if form else float("inf") for name, form in forms.items()}
    flat: Any = forms["hmm"]
    return SequencePlan(_cheapest(model, 0, memory_limit).name, flat.states, costs, sizes)


def require_sequential(model: Model) -> DynamicNetwork | HierarchicalHMM:
    require_model(model)
    if not isinstance(model, DynamicNetwork | HierarchicalHMM):
        raise wrong_kind("this", "a dynamic or hierarchical model", model.kind)
    return model


def require_engine(model: Model, engine: str) -> None:
    """Refuse an `engine` argument that is unknown, or that this kind of model cannot run on."""
    if engine not in ("auto", *ENGINES):
        raise PGMError(unknown("engine", engine, ("auto", *ENGINES)))
    if engine == "hmm" and not model.sequential:
        raise PGMError("engine='hmm' is for sequences; a network always runs on the junction tree")


def choose_form(model: Model, engine: str, rows: int, memory_limit: float | None) -> Form:
    """The form for the `engine` argument. `rows` is how many steps' messages must be kept at once."""
    require_sequential(model)
    require_engine(model, engine)
    form = _cheapest(model, rows, memory_limit) if engine == "auto" else _form(model, engine)
    size = f" with {getattr(form, 'states', 0):,} flat states" if form.name == "hmm" else ""
    advice = "Shorter sequences need less." if form.bytes < _needed(form, rows) / 2 else ""
    if engine != "auto" and rows:
        advice = "engine='auto' may need less."
    require_memory(_needed(form, rows), memory_limit, f"the {form.name} engine{size}", advice)
    return form


def choose_engine(model: Model, engine: str, rows: int, memory_limit: float | None) -> SequenceEngine:
    """As `choose_form`, bound to the model's own numbers."""
    form, engines = choose_form(model, engine, rows, memory_limit), model.derived(_engines)
    if form.name not in engines:
        engines[form.name] = form.bind(own_cpds(model))
    return engines[form.name]


def own_cpds(model: Model) -> dict[str, Any]:
    model.require_parameters()
    return model.sites


def _engines(_: Model) -> dict[str, SequenceEngine]:
    return {}


def _form(model: Model, engine: str) -> Form:
    if isinstance(model, HierarchicalHMM):
        return model.derived(FlatHierarchy) if engine == "hmm" else model.derived(LayeredPlan)
    return model.derived(FlatDynamic) if engine == "hmm" else model.derived(SlicePlan)


def _form_or_none(model: Model, engine: str) -> Form | None:
    try:
        return _form(model, engine)
    except TooLargeError:
        return None


def _needed(form: Form, rows: int) -> int:
    return form.bytes + 10 * rows * form.row_cells


def _cheapest(model: Model, rows: int, memory_limit: float | None) -> Form:
    flat, limit = _form(model, "hmm"), memory_budget(memory_limit)
    least = model.derived(least_layered_cost) if isinstance(model, HierarchicalHMM) else 0
    if flat.cost < max(least, _LEAST_TREE_COST) and _needed(flat, rows) <= limit:
        return flat
    forms = [flat, *filter(None, [_form_or_none(model, "junction_tree")])]
    fitting = [form for form in forms if _needed(form, rows) <= limit]
    if fitting:
        return min(fitting, key=lambda form: form.cost)
    return min(forms, key=lambda form: _needed(form, rows))
