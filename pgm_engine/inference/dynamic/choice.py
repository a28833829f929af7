"""The choice among the engines for sequences, from their plans' costs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from pgm_engine.cpds import CPD
from pgm_engine.data.dataset import Dataset
from pgm_engine.errors import Argument, Part, PGMError, TooLargeError, unknown, wrong_kind
from pgm_engine.inference.dynamic.base import SequenceEngine
from pgm_engine.inference.dynamic.flat_dynamic import FlatDynamic
from pgm_engine.inference.dynamic.hierarchy_engines import FlatHierarchy, LayeredPlan, least_layered_cost
from pgm_engine.inference.dynamic.kalman import KALMAN
from pgm_engine.inference.dynamic.kalman_form import KalmanForm, needs_kalman, suits_kalman, tracks_stream
from pgm_engine.inference.dynamic.lowered import LoweredForm
from pgm_engine.inference.dynamic.memory import Footprint, Load, Room
from pgm_engine.inference.dynamic.slice_engine import SlicePlan
from pgm_engine.lowering.givens import given_nodes
from pgm_engine.lowering.plain import plain
from pgm_engine.model import HierarchicalHMM, Model
from pgm_engine.model.base import require_model
from pgm_engine.resources import format_bytes, format_time, memory_budget, require_memory, tasks_within

_LEAST_TREE_COST = 400.0
"""No junction-tree plan smooths a step in fewer nanoseconds, so a cheaper flat form needs no rival."""
_needs = lru_cache(maxsize=16)(Footprint.needs)


class Form(Protocol):
    """A model's shapes on one engine."""

    name: str
    cost: float
    """Rough nanoseconds to smooth one step."""
    footprint: Footprint
    learns: bool
    """Whether it has an E-step. If not, the flat form's serves."""

    def bind(self, cpds: Mapping[str, CPD], do: Collection[str] = ()) -> SequenceEngine: ...


_FORMS: dict[str, dict[str, Callable[[Any], Form]]] = {
    "dynamic": {"hmm": FlatDynamic, "junction_tree": SlicePlan},
    "hierarchical": {"hmm": FlatHierarchy, "junction_tree": LayeredPlan},
}
"""For each kind of model, its form on each engine."""
ENGINES = (*dict.fromkeys(name for forms in _FORMS.values() for name in forms), KALMAN)


class Choice(NamedTuple):
    """A form that a job fits into its memory on."""

    form: Form
    room: Room

    def bind(self, cpds: Mapping[str, CPD], do: Collection[str] = ()) -> SequenceEngine:
        return self.form.bind(cpds, do).within(self.room)


@dataclass(frozen=True)
class SequencePlan:
    """What each engine would cost for a dynamic model, and which one `engine="auto"` takes."""

    engine: str
    flat_states: int
    costs: Mapping[str, float]
    """Each engine's estimated nanoseconds to smooth one step; infinite if it could not be planned."""
    bytes: Mapping[str, float]
    """Each engine's memory, apart from what it keeps for each step."""
    gaussian_states: int = 0
    """How many numbers the Kalman engine tracks, if it is the one."""

    @property
    def reason(self) -> str:
        parts = [
            f"{name} costs about {format_time(self.costs[name])} a step in {format_bytes(self.bytes[name])}"
            if self.costs[name] < float("inf")
            else f"{name} is too large to plan"
            for name in self.costs
        ]
        if self.engine == KALMAN:
            return (
                f"only it tracks hidden Gaussians; with a state of size {self.gaussian_states:,}, {parts[0]}"
            )
        return f"with {self.flat_states:,} flat states, {', and '.join(parts)}"

    def __repr__(self) -> str:
        return f"<SequencePlan: {self.engine}; {self.reason}>"


def sequence_plan(model: Model, memory_limit: float | None = None) -> SequencePlan:
    if engine_for(model, "auto", None) == KALMAN:
        own = model.derived(_kalman_form)
        cost, size = {KALMAN: own.cost}, {KALMAN: _needed(own, Load())}
        return SequencePlan(KALMAN, own.space.components, cost, size, own.space.states)
    forms = {name: _form_or_none(model, name) for name in _FORMS[require_sequential(model).kind]}
    costs = {name: form.cost if form else float("inf") for name, form in forms.items()}
    sizes = {name: _needed(form, Load()) if form else float("inf") for name, form in forms.items()}
    flat: Any = forms["hmm"]
    return SequencePlan(_cheapest(model, Load(), memory_limit).name, flat.states, costs, sizes)


def require_sequential(model: Model) -> Model:
    if require_model(model).kind not in _FORMS:
        raise wrong_kind("this", "a dynamic or hierarchical model", model.kind)
    return model


def require_engine(model: Model, engine: str) -> None:
    """Refuse an `engine` argument that is unknown, or that this kind of model cannot run on."""
    if engine not in ("auto", *ENGINES):
        raise PGMError(unknown("engine", engine, ("auto", *ENGINES)))
    if engine in ("hmm", KALMAN) and not model.sequential:
        raise PGMError(
            Argument("engine", engine), " is for sequences; a network always runs on the junction tree"
        )


def engine_for(model: Model, engine: str, data: Dataset | None, open_ended: bool = False) -> str:
    """The `engine` argument, with "auto" settled if it is for the Kalman engine."""
    if needs_kalman(model, data):
        require_engine(model, engine)
        if engine not in ("auto", KALMAN):
            fault = " takes no hidden Gaussian parent and no variance of 0; use "
            raise PGMError(Argument("engine", engine), fault, Argument("engine", "auto"))
        if data is None:  # otherwise the engine judges by the data
            model.derived(_kalman_form).space.require_tractable()
        return KALMAN
    return KALMAN if engine == "auto" and suits_kalman(model, data, open_ended) else engine


def stream_engines(model: Model, engine: str, memory_limit: float | None) -> list[str]:
    """The engines that a stream runs side by side, as it cannot tell which values will be missing.

    Only the Kalman engine bridges a gap in a Gaussian parent, and only a discrete one a gap in a switch.
    """
    chosen = choose_engine(model, engine_for(model, engine, None, True), Load(), memory_limit).name
    return [KALMAN, chosen] if engine == "auto" and chosen != KALMAN and tracks_stream(model) else [chosen]


def choose_form(model: Model, engine: str, load: Load, memory_limit: float | None) -> Choice:
    """The form for the `engine` argument, or a refusal if the job does not fit.

    An E-step lowers its data only once, so its form is the plain model's.
    """
    require_sequential(model)
    require_engine(model, engine)
    form = _cheapest(model, load, memory_limit) if engine == "auto" else _form(model, engine)
    if load.counts and not form.learns:
        form = _form(model, "hmm")
    size = f" with {getattr(form, 'states', 0):,} flat states" if form.name == "hmm" else ""
    held, task = _needs(form.footprint, load)
    advice: list[Part] = ["Shorter sequences need less."] if form.footprint.bytes < held // 2 else []
    if engine != "auto" and load.steps > 1:
        advice = ["If the verb can run on another engine, ", Argument("engine", "auto"), " may need less."]
    spare = require_memory(held + task, memory_limit, f"the {form.name} engine{size}", *advice)
    tasks = tasks_within(spare / 2, task)
    after = require_memory(held, memory_limit, "")
    if load.counts and isinstance(form, LoweredForm):
        form = form.inner
    return Choice(form, Room(tasks, require_memory(tasks * task, after, ""), after))


def choose_engine(model: Model, engine: str, load: Load, memory_limit: float | None) -> SequenceEngine:
    """As `choose_form`, bound to the model's own numbers."""
    form, room = choose_form(model, engine, load, memory_limit)
    return bound_engine(model, form.name).within(room)


def bound_engine(model: Model, name: str) -> SequenceEngine:
    """An engine with the model's own numbers, for a job whose memory has been checked."""
    engines = model.derived(_engines)
    if name not in engines:
        model.require_parameters()
        engines[name] = _form(model, name).bind(model.keyed_cpds)
    return engines[name]


def _engines(_: Model) -> dict[str, SequenceEngine]:
    return {}


def _kalman_form(model: Model) -> KalmanForm:
    return KalmanForm(model, choose_form)


def _form(model: Model, engine: str) -> Form:
    if engine == KALMAN:
        return model.derived(_kalman_form)
    lowering = model.derived(plain)
    form = lowering.outline.derived(_FORMS[model.kind][engine])
    given = model.derived(given_nodes)
    return LoweredForm(model, form) if lowering.rewrites or given else form


def _form_or_none(model: Model, engine: str) -> Form | None:
    try:
        return _form(model, engine)
    except TooLargeError:
        return None


def _needed(form: Form, load: Load) -> int:
    return sum(_needs(form.footprint, load))


def _cheapest(model: Model, load: Load, memory_limit: float | None) -> Form:
    flat, limit = _form(model, "hmm"), memory_budget(memory_limit)
    least = model.derived(least_layered_cost) if isinstance(model, HierarchicalHMM) else 0
    if flat.cost < max(least, _LEAST_TREE_COST) and _needed(flat, load) <= limit:
        return flat
    forms = [form for name in _FORMS[model.kind] if (form := _form_or_none(model, name))]
    fitting = [form for form in forms if _needed(form, load) <= limit]
    if fitting:
        return min(fitting, key=lambda form: form.cost)
    return min(forms, key=lambda form: _needed(form, load))
