"""A hidden Markov model that tags words."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

import pgm_engine as pgm
from pgm_engine.arrays import MISSING, Floats, Ints
from pgm_engine.classifiers.base import non_negative
from pgm_engine.classifiers.graphical import free_name
from pgm_engine.classifiers.naive_bayes import NaiveBayes
from pgm_engine.classifiers.sequences import Tagger, place
from pgm_engine.errors import DataError, PGMError


class HMMTagger(Tagger):
    """An HMM over the tags, each of which emits a word. `X` is a list of lists of words.

    A tag emits an unseen word about as often as it had words that occur only once, and then emits that
    word's shape and last letters. Each known word gets `alpha` more cases, shared among the tags by its
    spelling, and so does each pair of tags. `network_` is the model, a dynamic network.

    >>> X = [text.split() for text in ("she walked", "he talked", "dogs bark")]
    >>> y = [["PRON", "VERB"], ["PRON", "VERB"], ["NOUN", "VERB"]]
    >>> HMMTagger().fit(X, y).predict([["she", "jumped"]])
    [['PRON', 'VERB']]
    """

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def fit(self, X: Iterable[Iterable[Any]], y: Iterable[Iterable[Hashable]]) -> Self:
        if not non_negative(self.alpha, "alpha"):
            raise PGMError("alpha must be above 0, or a new sentence could be impossible")
        steps, tags, bounds = self._training_set(X, y)
        words, vocabulary = _numbered(steps, bounds)
        count, spelt = len(self.classes_), _spellings(vocabulary)
        # Each word counts once with each of its tags, since unseen words are like the many rare ones.
        word, tag = np.divmod(np.unique(words * count + tags), count)
        speller = NaiveBayes(self.alpha).fit(spelt.iloc[word], pd.Series(tag, name="tag"))
        once = np.bincount(tags[np.bincount(words)[words] == 1], minlength=count)
        cases = np.column_stack([self.alpha * speller.predict_proba(spelt).T, once + self.alpha])

        states = {
            "tag": [str(label) for label in self.classes_],
            "word": [*vocabulary, free_name("(unseen)", vocabulary)],
        }
        blank = pgm.DynamicNetwork(
            {
                "tag": {"states": states["tag"], "parents": ["tag@t-1"]},
                "word": {"states": states["word"], "parents": ["tag"]},
            }
        )
        data = {
            name: pd.Categorical.from_codes(codes, states[name])
            for name, codes in (("tag", tags), ("word", words))
        }
        prior = {"tag": pgm.Dirichlet(self.alpha), "word": pgm.Dirichlet(cases)}
        nodes = pgm.fit(
            blank, data, prior, estimate="mean", lengths=np.diff(bounds), progress=False
        ).model.nodes
        letters = {name: speller.network_.nodes[name] for name in spelt}
        self.network_ = pgm.DynamicNetwork({**nodes, **letters, "tag": replace(nodes["tag"], hidden=True)})
        return self

    def _best_path(self, steps: list[Any], bounds: Ints) -> Ints:
        path = pgm.viterbi(self.network_, self._evidence(steps, bounds), lengths=np.diff(bounds))
        return np.asarray(path.states["tag"].array.codes, dtype=np.intp)

    def _marginals(self, steps: list[Any], bounds: Ints) -> Floats:
        return np.asarray(
            pgm.smooth(self.network_, self._evidence(steps, bounds), lengths=np.diff(bounds))["tag"]
        )

    def _evidence(self, steps: list[Any], bounds: Ints) -> dict[str, Any]:
        """Each known word alone, and each unseen one with its spelling."""
        numbers, words = _numbered(steps, bounds)
        states = self.network_.states
        known = pd.Index(states["word"][:-1], dtype=object)
        exact, lowered = known.get_indexer(words), known.get_indexer([word.lower() for word in words])
        codes = {"word": np.where(exact >= 0, exact, np.where(lowered >= 0, lowered, len(known)))}
        for name, column in _spellings(words).items():
            codes[name] = np.where(
                codes["word"] == len(known), pd.Index(states[name]).get_indexer(column), MISSING
            )
        return {
            name: pd.Categorical.from_codes(by_word[numbers], states[name]) for name, by_word in codes.items()
        }


def _numbered(steps: list[Any], bounds: Ints) -> tuple[Ints, list[str]]:
    """Each step's position in a list of the distinct words, and that list."""
    for row, word in enumerate(steps):
        if not isinstance(word, str) or not word:
            raise DataError(f"{place(bounds, row)}: a word is text that is not empty, not {repr(word)[:60]}")
    numbers, words = pd.factorize(np.array(steps, dtype=object))
    return numbers, [str(word) for word in words]


def _spellings(words: list[str]) -> pd.DataFrame:
    # The brackets keep an ending such as "?" or "na" from being read as a missing value.
    columns = {f"last {n}": [f"[{word[-n:].lower()}]" for word in words] for n in (1, 2, 3)}
    return pd.DataFrame({"shape": [_shape(word) for word in words], **columns}, dtype="category")


def _shape(word: str) -> str:
    case = "upper" if word.isupper() else "title" if word[0].isupper() else "other"
    if word.isalpha():
        return case
    kinds = {
        "letter" if c.isalpha() else "digit" if c.isdigit() else "hyphen" if c == "-" else "sign"
        for c in word
    }
    return " ".join([case, *sorted(kinds)])
