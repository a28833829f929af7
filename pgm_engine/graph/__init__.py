"""The graph pipeline: moralize, find an order, triangulate, build the junction tree.

It sees structure only. networkx is imported by the functions that take or return its graphs.
"""

from pgm_engine.graph.equivalence import cpdag, structural_hamming_distance
from pgm_engine.graph.independence import d_separated, markov_blanket
from pgm_engine.graph.junction import junction_tree
from pgm_engine.graph.moral import moralize
from pgm_engine.graph.order import elimination_order
from pgm_engine.graph.triangulation import is_chordal, triangulate

__all__ = [
    "cpdag",
    "d_separated",
    "elimination_order",
    "is_chordal",
    "junction_tree",
    "markov_blanket",
    "moralize",
    "structural_hamming_distance",
    "triangulate",
]
