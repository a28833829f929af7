"""Each family, role, kind of model and option meets each verb, engine, format and Dask.

A case is a random model with its data, and a few checks. Each check is right, or is refused in a way that
`combination_refusals` lists. PGM_CASES sets how many cases there are, and PGM_FIRST_SEED where they begin.
"""

import traceback
from collections import Counter

import pytest
from combination_cases import KINDS, Case, seeds
from combination_refusals import may_refuse
from combination_verbs import CHECKS, hand

import pgm_engine as pgm

USUAL = 700
TRAITS = """network diagram markov dynamic hierarchical static stationary lags hidden input decision utility
table noisy_max gaussian vector poisson gamma beta binomial negative_binomial student_t von_mises
zero_inflation regression softmax cuts tied fixed same_as do likelihood weights interventions unseen"""
ALWAYS_REFUSED = {"smooth dask"}


def outcome(name, case):
    """Whether the call was "checked" or "refused", or None if the check has nothing to ask of this case."""
    case.asked, case.used = [], set()
    check = CHECKS[name][0](case)
    if (call := next(check, None)) is None:
        return None
    try:
        answer = call(case.model)
    except pgm.PGMError as error:
        if may_refuse(name, case, str(error)):
            return "refused"
        raise
    with pytest.raises(StopIteration):
        check.send(answer)
    return "checked"


def test_every_cell_is_right_or_refused_by_name():
    counts, cells, faults = Counter(), Counter(), []
    for seed in (chosen := seeds(USUAL)):
        case = Case(seed)
        for name in hand(case):
            try:
                result = outcome(name, case)
            except Exception:
                faults.append(f"PGM_FIRST_SEED={seed} PGM_CASES=1, {name}:\n{traceback.format_exc()}")
                continue
            counts.update([result, (result, name)])
            if result == "checked":
                cells.update((trait, name.split()[0]) for trait in case.traits | case.used)
    print(
        f"\n{len(chosen):,} cases: {counts['checked']:,} calls checked, {counts['refused']:,} refused, "
        f"{len(faults)} wrong; {len(cells)} pairs of a trait and a verb checked"
    )
    assert not faults, "\n".join(faults[:10] + [fault.partition(":")[0] for fault in faults[10:200]])
    if len(chosen) >= USUAL:
        assert counts["checked"] >= 2 * len(chosen) and 0.2 <= counts["refused"] / len(chosen) <= 0.6
        assert [name for name in CHECKS.keys() - ALWAYS_REFUSED if not counts["checked", name]] == []
        verbs = Counter(trait for trait, _ in cells)
        assert [t for t in TRAITS.split() if verbs[t] < {"weights": 1, "interventions": 3}.get(t, 7)] == []
        assert len(cells) >= 700


@pytest.mark.parametrize("kind", KINDS)
def test_a_verb_for_another_kind_of_model_says_so(kind):
    model, rows = Case(0, kind).model, {"a": ["p"]}
    one_case = {"query": [], "joint": [["a"]], "mpe": [], "top_explanations": [2], "marginal_map": [["a"]]}
    one_case |= {"explain": ["a"], "value_of_information": ["a"]}
    networks = {"sensitivity": ["a"], "effect": ["a", "b"], "decide": []}
    tables = {verb: [rows] for verb in ("score", "impute", "residuals", "fit", "marginal_likelihood")}
    tables |= {"predict_proba": [rows, "b"], "sample": [1], "compare_states": [rows, [2]]}
    sequences = {verb: [rows] for verb in ("filter", "smooth", "viterbi", "sample_paths")}
    sequences |= {"forecast": [rows, 1], "top_paths": [rows, 1], "unroll": [2]}
    sequences |= {"flatten": [], "stationary_distribution": [], "OnlineFilter": []}
    hierarchies = {"parse": [rows], "to_dbn": []}
    wrong = {
        "markov": networks | tables | sequences | hierarchies,
        "dynamic": one_case | networks | hierarchies,
        "hierarchical": one_case | networks,
    }
    for verb, arguments in wrong.get(kind, sequences | hierarchies).items():
        with pytest.raises(pgm.ModelError, match="(?i)network|dynamic|hierarch|markov"):
            getattr(pgm, verb)(model, *arguments)
