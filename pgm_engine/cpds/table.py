"""The table CPD: a categorical distribution in each row."""

from __future__ import annotations

from dataclasses import dataclass

from pgm_engine.arrays import Floats
from pgm_engine.cpds.base import CPD


@dataclass(frozen=True, eq=False)
class Table(CPD):
    """P(state | parents), with `table` of shape (*parents, states)."""

    type = "table"
    names = ("table",)

    table: Floats = None  # type: ignore[assignment]

    @property
    def complete(self) -> bool:
        return self.table is not None

    @property
    def initial(self) -> Floats:
        """The table of step 0 in a dynamic network, of shape (*same-step parents, states)."""
        return self.first.table if isinstance(self.first, Table) else self.table
