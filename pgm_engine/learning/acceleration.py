"""Anderson acceleration (Walker and Ni, 2011) of EM, seen as a map from coordinates to coordinates.

Of the last few updates, it takes the combination whose own update would be the least. For a linear map that
finds the fixed point in as many steps as there are slow directions, however slow they are.
"""

from __future__ import annotations

from collections import deque

import numpy as np

from pgm_engine.arrays import Floats

MEMORY = 8
"""How many updates are combined."""
_RIDGE = 1e-14


class Anderson:
    """Proposes steps beyond EM's own. Their length is limited by how well the last ones did."""

    def __init__(self) -> None:
        self._past = deque[tuple[Floats, Floats]](maxlen=MEMORY)
        self._reach, self._taken = 1.0, 0.0
        """In lengths of EM's own step."""

    def beyond(self, updated: Floats, change: Floats, weights: Floats) -> Floats | None:
        """The step to add to EM's, which made `change` and ended at `updated`.

        `weights` makes the coordinates comparable: it is the square root of the information in each.
        """
        past, residual = list(self._past), weights * change
        self._past.append((updated, change))
        if not past:
            return None
        turns = np.array([earlier for _, earlier in past])
        turns -= change
        turns *= -weights
        products = np.einsum("in,jn->ij", turns, turns)  # unlike BLAS, einsum is the same on any threads
        sizes = np.sqrt(products.diagonal()) + 1e-150
        system = products / sizes / sizes[:, None] + _RIDGE * np.eye(len(past))
        shares = np.linalg.solve(system, np.einsum("in,n->i", turns, residual) / sizes) / sizes
        step = np.zeros(len(updated))
        for share, (earlier, _) in zip(shares, past, strict=True):
            step += share * (earlier - updated)
        # Near a saddle the fixed point lies behind, and the way on is as far in the other direction.
        if (weights * (step + change) * residual).sum() < 0:
            step = -step - 2 * change
        length = float(np.sqrt(np.square(weights * step).sum() / (np.square(residual).sum() + 1e-300)))
        self._taken = min(length, self._reach)
        return step * (self._taken / length) if 0.01 < length < np.inf else None

    def report(self, success: bool) -> None:
        """Whether the last step raised the objective."""
        self._reach = max(self._reach, 4 * self._taken) if success else max(self._taken / 4, 1)
