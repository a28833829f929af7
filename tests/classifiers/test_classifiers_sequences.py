"""The CRF and the HMM tagger, against enumeration and finite differences."""

import pickle
from itertools import pairwise, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.model_selection import cross_val_score

import pgm_engine as pgm
from pgm_engine.classifiers import CRF, HMMTagger

TAGS = ["A", "NA", "?"]


def corpus():
    rng = np.random.default_rng(0)
    y = [rng.choice(TAGS, length).tolist() for length in (3, 0, 1, 4, 2, 4, 3, 0)]
    return [
        [{"word": str(rng.choice(list("uvw"))), "size": rng.normal(len(tag))} for tag in tags] for tags in y
    ], y


def path_scores(crf, steps):
    states, moves = crf.state_features_, crf.transition_features_
    return {
        path: sum(moves.get(pair, 0) for pair in pairwise(path))
        + sum(
            states.get((f"word:{step['word']}", tag), 0) + step["size"] * states.get(("size", tag), 0)
            for step, tag in zip(steps, path, strict=True)
        )
        for path in product(TAGS, repeat=len(steps))
    }


@pytest.mark.parametrize("free, scale", [(False, 1), (True, 1), (True, 400)])
def test_the_crf_gradient_matches_finite_differences(free, scale):
    loss = CRF(c2=0.3 / scale, all_possible_states=free, all_possible_transitions=free)._loss(*corpus())
    weights = np.random.default_rng(1).normal(0, scale, loss.size)
    slopes = [(loss(weights + h)[0] - loss(weights - h)[0]) / 2e-5 for h in 1e-5 * np.eye(loss.size)]
    assert_allclose(loss(weights)[1], slopes, atol=1e-6)


def test_the_crf_agrees_with_enumeration():
    X, y = corpus()
    crf = pickle.loads(pickle.dumps(CRF(c2=0.1).fit(X, y)))
    loss = 0.1 * ((crf.coef_**2).sum() + (crf.transitions_**2).sum())
    for steps, tags, best, marginals in zip(X, y, crf.predict(X), crf.predict_marginals(X), strict=True):
        scores = path_scores(crf, steps)
        log_z = logsumexp(list(scores.values()))
        loss += log_z - scores[tuple(tags)]
        assert tuple(best) == max(scores, key=scores.get)
        for t, tag in product(range(len(steps)), TAGS):
            assert marginals[t][tag] == pytest.approx(
                sum(np.exp(s - log_z) for p, s in scores.items() if p[t] == tag)
            )
    assert crf.converged_ and crf.loss_ == pytest.approx(loss)


def test_every_form_of_feature():
    step = {
        "w": "dog",
        "n": np.float32(2),
        "on": True,
        "off": False,
        "none": None,
        "in": {"a": ["x"], "b": {"y"}},
    }
    crf = CRF().fit([[step, ["plain"]]], [[1, 2]])
    assert list(crf.attributes_) == ["w:dog", "n", "on", "in:a:x", "in:b:y", "plain"]
    assert crf.predict([[{"new": "z", "w": "dog"}, {}], []]) == [[1, 2], []]
    assert crf.predict([]) == []


@pytest.mark.parametrize(
    "model, X, y, message",
    [
        (CRF(), [[{"a": 1}], [{"a": np.nan}]], [["x"], ["y"]], "sequence 1, step 0: the feature 'a' is nan"),
        (CRF(), [["the", "dog"]], [["x", "y"]], "sequence 0, step 0: features are a dict"),
        (CRF(), [[{}, {}]], [["x"]], "sequence 0 has 2 steps and 1 labels"),
        (CRF(), [[{}, {}]], [["x", "x"]], "at least 2 classes"),
        (HMMTagger(), ["the dog"], [["x", "y"]], "list of sequences"),
        (HMMTagger(), [["the", 3]], [["x", "y"]], "step 1: a word is text"),
        (HMMTagger(), [["the", "dog"]], [["x", None]], "step 1: the label is missing"),
    ],
)
def test_bad_sequences_are_named(model, X, y, message):
    with pytest.raises(pgm.DataError, match=message):
        model.fit(X, y)


SENTENCES = [
    "Ann/NAME walked/VERB the/DET dog/NOUN ?/?",
    "the/DET cat/NOUN talked/VERB",
    "Bob/NAME can/VERB",
    "the/DET can/NOUN rolled/VERB 12/NUM",
    "Cy/NAME jumped/VERB 7/NUM ?/?",
]
WORDS, LABELS = ([[pair.split("/")[k] for pair in text.split()] for text in SENTENCES] for k in (0, 1))


def test_the_tagger_uses_context_and_the_spelling_of_unseen_words():
    tagger = pickle.loads(pickle.dumps(HMMTagger().fit(WORDS, LABELS)))
    assert tagger.score(WORDS, LABELS) == 1
    found = tagger.predict([["Zoe", "hopped", "45", "?"], [], ["The", "can"], ["NA"]])
    assert found[:3] == [["NAME", "VERB", "NUM", "?"], [], ["DET", "NOUN"]]
    assert cross_val_score(HMMTagger(), WORDS * 2, LABELS * 2, cv=2).tolist() == [1, 1]


def test_the_taggers_marginals_are_those_of_its_network():
    tagger = HMMTagger().fit(WORDS, LABELS)
    expected = pgm.query(pgm.unroll(tagger.network_, 2), "tag@1", evidence={"word@0": "the", "word@1": "can"})
    assert tagger.predict_marginals([["the", "can"]])[0][1] == pytest.approx(dict(expected["tag@1"]))
    moves = tagger.network_.cpds["tag"].table
    tags = tagger.classes_.tolist()
    assert moves[tags.index("DET"), tags.index("NOUN")] == pytest.approx((3 + 1) / (3 + len(tags)))
