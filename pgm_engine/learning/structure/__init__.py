"""From a raw table to a graph: reading columns, scoring families, searching, and the strength of arcs."""
