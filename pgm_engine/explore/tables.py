"""Tables for the page: a node's numbers, and the case as CSV."""

from __future__ import annotations

import io

from pgm_engine.data.labels import Vocabulary, as_number
from pgm_engine.drawing.cpd_tables import cpd_cells, factor_tables, node_tables
from pgm_engine.explore.case import Case
from pgm_engine.explore.version import Json, node_of
from pgm_engine.model import MarkovNetwork

_MOST_ROWS, _MOST_COLUMNS = 200, 60


def tables_of(case: Case, target: str | None = None) -> Json:
    """A node's CPD, or in a Markov network its factors, as rows of text under a header."""
    network, node, tables = case.network, node_of(case.network, target), []
    frames = factor_tables(network, {node.name}) if isinstance(network, MarkovNetwork) else node_tables(node)
    for caption, frame in frames:
        cells = [] if frame is None else list(cpd_cells(frame.iloc[:_MOST_ROWS, :_MOST_COLUMNS]))
        parents = 0 if frame is None else sum(name is not None for name in frame.index.names)
        rows = [row[:parents] + row[parents + bool(parents) :] for row in cells]  # without the rule
        shape = (0, 0) if frame is None else frame.shape
        tables.append({"caption": caption, "parents": parents, "rows": rows, "shape": shape})
    return {"tables": tables}


def case_csv(case: Case) -> Json:
    """A row of the model's columns, or a row for each step. No verb may take an intervention as observed."""
    import pandas as pd

    from pgm_engine.data.csv_writing import write_csv

    states = case.network.derived(Vocabulary).states
    codes = case.findings.hard | case.findings.do

    def cell(given: Json, key: str) -> object:
        if key not in given:
            return None
        typed = key not in states or (states[key].cuts and as_number(given[key]) is not None)
        return str(given[key]).strip() if typed else states[key].labels[codes[key]]

    columns = {}
    for node in (case.version.dynamic or case.network).nodes.values():
        for column in node.data_columns if node.role != "utility" else ():
            keys = [column if node.static else f"{column}@{step}" for step in range(case.steps)] or [column]
            if node.observed or not case.evidence.keys().isdisjoint(keys):
                columns[column] = [cell(case.evidence, key) for key in keys]
            if not case.do.keys().isdisjoint(keys):
                columns[f"do({column})"] = [cell(case.do, key) for key in keys]
    write_csv(pd.DataFrame(columns, dtype=object), text := io.StringIO())
    return {"csv": text.getvalue()}
