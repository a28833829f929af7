"""Each public name explains itself in `help`, and each verb checks its own options."""

import inspect
import re

import pytest

import pgm_engine as pgm
from pgm_engine.data.reader import Reading
from pgm_engine.inference.sequences.job import Options
from pgm_engine.options import HELP

PUBLIC = {name: getattr(pgm, name) for name in pgm.__all__}
FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isfunction(value)]
BUILDERS = ["blank_hmm", "factorial_hmm", "left_to_right_hmm"]
NOT_CALLED = (BaseException, pgm.Family, pgm.Fit)
CLASSES = [
    name
    for name, value in PUBLIC.items()
    if inspect.isclass(value) and not inspect.isabstract(value) and not issubclass(value, NOT_CALLED)
]


def parameters(name):
    return inspect.signature(PUBLIC[name]).parameters.values()


def described(name):
    """The names under `Args`."""
    section = inspect.getdoc(PUBLIC[name]).partition("\nArgs:\n")[2].partition("\n\n")[0]
    return set(re.findall(r"^    (\w+):", section, re.MULTILINE))


VERBS = [n for n in FUNCTIONS if n not in BUILDERS and any(p.kind is p.VAR_KEYWORD for p in parameters(n))]


@pytest.mark.parametrize("name", FUNCTIONS + CLASSES)
def test_the_help_describes_each_parameter(name):
    named = {p.name for p in parameters(name) if p.kind is not p.VAR_KEYWORD}
    assert named <= described(name)
    if name not in VERBS + BUILDERS:
        assert described(name) <= named
    if name in FUNCTIONS and PUBLIC[name].__annotations__["return"] != "None":
        assert "\nReturns:\n" in inspect.getdoc(PUBLIC[name])


def test_each_shared_option_has_help():
    assert Options.__annotations__.keys() <= HELP.keys()
    assert Options.__annotations__.keys() <= described("smooth")
    assert Reading.__annotations__.keys() <= described("fit")
    assert "time" in described("impute") and "likelihood" not in described("marginal_likelihood")


@pytest.mark.parametrize("name", VERBS)
def test_a_verb_refuses_an_unknown_option_before_it_looks_at_anything_else(name):
    required = [None for p in parameters(name) if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    with pytest.raises(TypeError, match=f"^{name} got an unknown option 'mising'. Did you mean 'missing'"):
        PUBLIC[name](*required, mising=0)


@pytest.mark.parametrize("name", BUILDERS)
def test_a_builder_refuses_an_unknown_option(name):
    with pytest.raises(
        pgm.ModelError, match=f"^{name} got an unknown option 'symbol'. Did you mean 'symbols'"
    ):
        PUBLIC[name]([2, 3], symbol=2)


@pytest.mark.parametrize(
    ("name", "arguments", "option", "message"),
    [
        ("smooth", 2, "sequnce", "Did you mean 'sequence'"),
        ("fit", 2, "restart", "Did you mean 'restarts'"),
        ("compare_states", 3, "restart", "Did you mean 'restarts'"),
        ("predict_proba", 3, "weights", "'weights'"),
        ("learn_structure", 1, "likelihood", "'likelihood'"),
    ],
)
def test_the_options_are_each_verb_s_own(name, arguments, option, message):
    with pytest.raises(TypeError, match=f"^{name} got .*{message}"):
        PUBLIC[name](*[None] * arguments, **{option: 1})
