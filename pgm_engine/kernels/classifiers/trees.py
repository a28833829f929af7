"""Growing a decision tree, and sending rows down it. A tree is an array of `NODE` records, root first."""

from __future__ import annotations

import heapq

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.classifiers.splits import (
    TIE,
    Sample,
    Tally,
    best_threshold,
    by_category,
    cost,
    count_categories,
    forget,
)
from pgm_engine.kernels.compiling.jit import kernel
from pgm_engine.kernels.compiling.stopping import stop_flag

NODE = np.dtype(
    [
        ("threshold", np.float64),
        ("gain", np.float64),
        ("feature", np.int32),
        ("first", np.int32),  # its children lie together, after it, in the order of their answers
        ("children", np.int32),
        ("missing", np.int32),  # the branch that rows with no value took, or -1 if there were none
        ("answer", np.int32),  # to its parent's question: a category, or 1 for above the threshold
        ("depth", np.int32),
        ("start", np.int32),  # its training rows, as a range of `order`
        ("stop", np.int32),
    ]
)


@kernel
def grow(
    sample: Sample,
    order: Ints,
    tally: Tally,
    max_depth: int,
    max_leaves: int,
    least: int,
    min_gain: float,
    nodes: Ints,
) -> int:
    """Fill `nodes`, which start as zeros, and return how many there are. The best split is made first.

    `order` (numeric features + 1, rows) lists the rows sorted by each feature, and last in any order.
    Splits keep those lists sorted, so nothing is sorted twice.
    """
    answers, spare = np.empty(order.shape[1], np.int32), np.empty(order.shape[1], np.uint32)
    nodes[0]["stop"] = order.shape[1]
    size, room = 1, max_leaves - 1
    # Each entry: the cost that its split saves, negated; the node; and its branches, or 0 if not yet known.
    waiting = [(-np.inf, 0, 0)]
    while waiting and room and not stop_flag()[0]:
        _, v, branches = heapq.heappop(waiting)
        node = nodes[v]
        if 0 < branches <= room + 1:
            node["first"], node["children"] = size, branches
            _split(sample, order, tally, least, nodes, node, answers, spare)
            for child in range(size, size + branches if node["depth"] + 1 < max_depth else 0):
                heapq.heappush(waiting, (-np.inf, child, 0))
            size, room = size + branches, room - branches + 1
        else:
            saved, branches = _choose(sample, order, tally, least, room + 1, node)
            if branches and node["gain"] >= min_gain - TIE:
                heapq.heappush(waiting, (-saved, v, branches))
    return size


@kernel
def descend(
    nodes: Ints, slots: Ints, numbers: Floats, codes: Ints, counts: Floats, alpha: float, out: Floats
) -> None:
    """Add to `out` (rows, classes) the class frequencies of each row's leaf, from `counts` (nodes, classes).

        out[row, c] += (counts[leaf, c] + alpha / classes) / (Σ_c counts[leaf, c] + alpha)

    `numbers` and `codes` are (features, rows). A row with no value for a question goes where such rows went
    in training, or if there were none, down every branch in proportion to its weight.
    """
    weight = np.zeros(len(nodes))
    for v in range(len(nodes)):
        for c in range(counts.shape[1]):
            weight[v] += counts[v, c]
    pending, shares = np.empty(len(nodes), np.int64), np.empty(len(nodes))
    for row in range(len(out)):
        pending[0], shares[0], top = 0, 1.0, 1
        while top:
            top -= 1
            v, share = pending[top], shares[top]
            while nodes[v]["children"]:
                node = nodes[v]
                answer = _answer(node, slots, numbers, codes, row)
                branch = answer if slots[node["feature"]] >= 0 else _branch(nodes, node, answer)
                if branch < 0:
                    branch = node["missing"]
                if branch < 0:
                    for child in range(node["first"] + 1, node["first"] + node["children"]):
                        pending[top], shares[top] = child, share * weight[child] / weight[v]
                        top += 1
                    branch, share = 0, share * weight[node["first"]] / weight[v]
                v = node["first"] + branch
            for c in range(counts.shape[1]):
                out[row, c] += share * ((counts[v, c] + alpha / counts.shape[1]) / (weight[v] + alpha))


def _choose(
    sample: Sample, order: Ints, tally: Tally, least: int, most: int, node: np.void
) -> tuple[float, int]:
    """Give the node its best question with at most `most` branches. Returns the saving and the branches."""
    rows, totals = order[-1, node["start"] : node["stop"]], np.zeros(tally.counts.shape[1])
    pure = True
    for row in rows:
        totals[sample.labels[row]] += sample.weights[row]
        pure &= sample.labels[row] == sample.labels[rows[0]]
    best, chosen, weight = 0.0, 0, totals.sum()
    for feature in range(0 if pure else len(sample.slots)):
        slot, threshold, branches = sample.slots[feature], 0.0, 2
        if slot >= 0:
            ranked = order[slot, node["start"] : node["stop"]]
            saved, threshold = best_threshold(sample, sample.numbers[slot], ranked, totals, least)
        else:
            saved, branches = by_category(sample, sample.codes[-1 - slot], rows, tally, least)
        if saved >= 0 and 2 <= branches <= most and (not chosen or saved > best + TIE * weight):
            best, chosen = saved, branches
            node["feature"], node["threshold"], node["gain"] = feature, threshold, saved / weight
    return best, chosen


def _split(
    sample: Sample,
    order: Ints,
    tally: Tally,
    least: int,
    nodes: Ints,
    node: np.void,
    answers: Ints,
    spare: Ints,
) -> None:
    """Make the node's children, and share out its rows."""
    start, stop, first = node["start"], node["stop"], node["first"]
    rows = order[-1, start:stop]
    for row in rows:
        answers[row] = _answer(node, sample.slots, sample.numbers, sample.codes, row)
    categories, child = count_categories(sample, answers, rows, tally), first
    held = [tally.held[k] for k in range(categories)]
    heapq.heapify(held)
    while held:
        answer = heapq.heappop(held)
        if tally.sizes[answer] >= least:
            nodes[child]["answer"], nodes[child]["depth"] = answer, node["depth"] + 1
            child += 1

    unplaced, gaps = np.zeros(tally.counts.shape[1]), 0
    for row in rows:
        answers[row] = _branch(nodes, node, answers[row])
        if answers[row] < 0:
            unplaced[sample.labels[row]] += sample.weights[row]
            gaps += 1
    node["missing"] = _best_branch(sample.terms, tally, nodes, node, unplaced) if gaps else -1
    for row in rows if gaps else rows[:0]:
        if answers[row] < 0:
            answers[row] = node["missing"]

    for branch in range(node["children"]):
        size = tally.sizes[nodes[first + branch]["answer"]] + (gaps if branch == node["missing"] else 0)
        nodes[first + branch]["start"] = nodes[first + branch - 1]["stop"] if branch else start
        nodes[first + branch]["stop"] = nodes[first + branch]["start"] + size
    for k in range(categories):
        forget(tally, tally.held[k])
    ends = np.empty(node["children"], np.uint32)
    for listing in range(len(order)):
        for branch in range(len(ends)):
            ends[branch] = nodes[first + branch]["start"]
        for row in order[listing, start:stop]:
            branch = np.uint32(answers[row])  # type: ignore[assignment]
            spare[ends[branch]] = row
            ends[branch] += 1
        for at in range(np.uint64(start), np.uint64(stop)):
            order[listing, at] = spare[at]


def _best_branch(terms: Floats, tally: Tally, nodes: Ints, node: np.void, unplaced: Floats) -> int:
    """The branch to which rows with the class weights `unplaced` add the least cost."""
    best, lowest, joined = 0, np.inf, np.empty(len(unplaced))
    for branch in range(node["children"]):
        counts = tally.counts[nodes[node["first"] + branch]["answer"]]
        for c in range(len(joined)):
            joined[c] = counts[c] + unplaced[c]
        added = cost(terms, joined) - cost(terms, counts)
        if added < lowest - TIE * joined.sum():
            best, lowest = branch, added
    return best


def _answer(node: np.void, slots: Ints, numbers: Floats, codes: Ints, row: int) -> int:
    """A row's answer to the node's question, or -1 if it has no value."""
    slot = slots[node["feature"]]
    if slot < 0:
        return int(codes[-1 - slot, row])
    return -1 if np.isnan(numbers[slot, row]) else int(numbers[slot, row] > node["threshold"])


def _branch(nodes: Ints, node: np.void, answer: int) -> int:
    """Which of the node's children has an answer, or -1 if none has."""
    low, count = np.int64(node["first"]), np.int64(node["children"])
    while count > 1:
        half = count >> 1
        low += half * (nodes[low + half]["answer"] <= answer)
        count -= half
    return int(low - node["first"]) if nodes[low]["answer"] == answer else -1
