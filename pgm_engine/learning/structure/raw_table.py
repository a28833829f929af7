"""A table read with no model to go by: each column becomes a category or a measurement."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar, get_args

from pgm_engine.cpds import Gaussian
from pgm_engine.data.columns import factorize, held_labels
from pgm_engine.data.csv_file import CsvFile
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.labels import Matcher, Vocabulary, fold
from pgm_engine.data.matching import name_list
from pgm_engine.data.reader import ExperimentReading, Reader
from pgm_engine.data.source import Data, Source, is_parquet, is_path, open_table
from pgm_engine.data.states import SpellingError, StatesError, find_states
from pgm_engine.documents.entry import Entry
from pgm_engine.errors import Argument, DataError, Part, PGMError, TooLargeError, one_of
from pgm_engine.learning.structure.kinds import Kind, Unusable, guess_kind, plain_measurements
from pgm_engine.model import Network, Node
from pgm_engine.model.cuts import read_cuts
from pgm_engine.resources import require_memory

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_COLUMNS = 2000
MAX_BINS = 100
_MOST_STRAYS = 10

T = TypeVar("T")
Count = int | Literal["auto"]
Bins = Count | Mapping[str, Count | Sequence[float]] | None


class RawTable(NamedTuple):
    """A table, coded. A column that is still to be cut is a measurement here."""

    nodes: dict[str, Node]
    """With no parents and no numbers."""
    data: Dataset
    kinds: dict[str, Kind]
    """For every column, but those that hold weights, times, sequences or interventions."""
    uncut: dict[str, Count]
    """The number of bins for each column that is still to be cut."""
    chosen: Collection[str]
    """The columns whose kind the user gave."""
    blanked: dict[str, int]


def read_table(
    data: Data,
    kinds: Mapping[str, Kind] | None,
    bins: Bins,
    weights: str | ArrayLike | None,
    reading: ExperimentReading,
    memory_limit: float | None,
) -> RawTable:
    """With any option on sequences, the rows are steps. Otherwise only those with a value and weight stay."""
    sequential = any(reading.get(option) is not None for option in ("sequence", "lengths", "time"))
    options = (
        kinds,
        bins if isinstance(bins, Mapping) else None,
        reading.get("time"),
        reading.get("sequence"),
    )
    named = {fold(name) for option in options if isinstance(option, Iterable) for name in name_list(option)}
    data = _opened(data, reading, named)
    reader = Reader(data, {}, reading, weights=weights, sequential=sequential, memory_limit=memory_limit)
    first = reader.sources[0]
    names = _names(first, reader.skipped)
    if not names or not any(map(len, reader.sources)):
        raise DataError("the data has no values to learn from")
    columns = Matcher(names)
    chosen = _by_column(kinds, "kinds", columns)
    cutting = _by_column(bins, "bins", columns) if isinstance(bins, Mapping) else {}
    general = None if bins is None or isinstance(bins, Mapping) else _count(bins)
    for name, kind in chosen.items():
        one_of(kind, f"the kind of {name!r}", get_args(Kind))
        if name in cutting and kind != "binned":
            raise PGMError(Argument("bins"), f" cuts {name!r}, and ", Argument("kinds"), f" says {kind!r}")
    chosen |= dict.fromkeys(cutting, "binned")
    if (count := len(names) - list(chosen.values()).count("ignored")) > MAX_COLUMNS:
        raise TooLargeError(f"the data has {count:,} columns, and structure search takes {MAX_COLUMNS:,}")
    require_memory(len(reader) * (64 + 2 * count), memory_limit, f"coding {len(reader):,} rows")

    taken = _kinds(reader, names, chosen, "measurement" if general is None else "binned")
    nodes, uncut, blank = dict[str, Node](), dict[str, Count](), Gaussian()
    for name, kind in taken.items():
        own = cutting.get(name, general or "auto")
        if kind == "ignored":
            reader.skipped.append(name)
        elif isinstance(own, Iterable) and not isinstance(own, str):
            cuts, states = read_cuts(Entry(list(own)).about(f"the bins of {name!r}"), ())
            nodes[name] = Node(name, states, cuts=cuts)
        else:
            nodes[name] = Node(name) if kind == "category" else Node(name, cpd=blank)
            uncut |= {name: _count(own)} if kind == "binned" else {}
    if not nodes:
        raise DataError("the data has no values to learn from")
    numeric = sum(not node.discrete for node in nodes.values())
    require_memory(len(reader) * 32 * numeric, memory_limit, f"the measurements of {len(reader):,} rows")
    reader.match(nodes)
    nodes |= {name: Node(name, _states(reader, name)) for name, node in nodes.items() if node.lacks_states}
    coded = reader.code(Vocabulary(Network.unchecked(nodes, nodes))).without_weightless()
    if not (seen := coded.observed_rows()).any():
        raise DataError("the data has no values to learn from in the rows that have weight")
    if not (sequential or seen.all()):
        coded = coded.take(seen.nonzero()[0])
    left_out = (str(first.names[first.position(name)]).strip() for name in name_list(reading.get("ignore")))
    taken |= dict.fromkeys(left_out, "ignored")
    return RawTable(nodes, coded, taken, uncut, chosen, reader.omissions.blanked)


def _opened(data: Data, reading: ExperimentReading, named: Collection[str]) -> Data:
    """A text file with its measurements parsed as numbers, but for the columns that options have `named`."""
    if not is_path(data) or is_parquet(path := Path(data)) or path.suffix.lower().startswith(".xls"):
        return data
    names = plain_measurements(CsvFile(path, {}, reading.get("missing"), reading.get("decimal")))
    return open_table(path, {v: Node(v, cpd=Gaussian()) for v in names if fold(v) not in named}, reading)


def _names(source: Source, skipped: list[str]) -> list[str]:
    """Without the rows' own names: an index of them, or the unnamed column that pandas and R write first."""
    names = [str(name).strip() for name in source.names]
    for k, name in enumerate(names):
        if k and not name and any(held_labels(source.columns[k])):
            raise DataError(
                f"{source.place}column {k + 1} has values and no name. Is the header on the first line?"
            )
    left_out = {source.position(name) for name in skipped}
    return [
        name for k, name in enumerate(names) if name and k not in left_out and not source.identifies_rows(k)
    ]


def _by_column(option: Mapping[str, T] | None, what: str, columns: Matcher) -> dict[str, T]:
    if not isinstance(option, Mapping | None):
        raise PGMError(Argument(what), f" is a mapping by column, not {option!r}")
    return {columns.name(name, "column"): value for name, value in (option or {}).items()}


def _count(bins: object) -> Count:
    if isinstance(bins, str) and bins == "auto":
        return "auto"
    if not isinstance(bins, Integral) or not 2 <= int(bins) <= MAX_BINS:
        raise PGMError(
            Argument("bins"), f" takes 'auto' or a whole number from 2 to {MAX_BINS}, not {bins!r}"
        )
    return int(bins)


def _kinds(reader: Reader, names: list[str], chosen: Mapping[str, Kind], numeric: Kind) -> dict[str, Kind]:
    """Each column's kind, which for a measurement is `numeric`, or a refusal of all that have none."""
    positions = [{fold(name): k for k, name in enumerate(source.names)} for source in reader.sources]
    exact = [{str(name).strip(): k for k, name in enumerate(source.names)} for source in reader.sources]
    kinds, unusable = dict[str, Kind](), dict[str, Unusable]()
    for name in names:
        places = (own.get(name, alike.get(fold(name))) for own, alike in zip(exact, positions, strict=True))
        column = [(source, k) for source, k in zip(reader.sources, places, strict=True) if k is not None]
        if isinstance(kind := chosen.get(name) or guess_kind(name, column), Unusable):
            unusable[name] = kind
        else:
            kinds[name] = numeric if kind == "measurement" and name not in chosen else kind
    if unusable:
        raise _refusal(reader.sources[0], unusable)
    return kinds


def _refusal(source: Source, unusable: dict[str, Unusable]) -> DataError:
    causes = "; ".join(f"the column {name!r} {why.cause}" for name, why in unusable.items())
    them = "them" if len(unusable) > 1 else "it"
    parts: list[Part] = [
        f"{source.place}{causes}. Leave {them} out with ",
        Argument("ignore", list(unusable)),
    ]
    parts += [", or say how to take a column with ", Argument("kinds")]
    if 0 < len(strays := sorted({word for why in unusable.values() for word in why.strays})) <= _MOST_STRAYS:
        # A list of markers makes states of the usual ones that it lacks.
        texts = (x for own in source.columns if own.dtype.kind in "OU" for x in factorize(own)[1])
        strays += sorted({x.strip() for x in texts if isinstance(x, str) and source.markers.blanks(x)} - {""})
        parts += [". If a word among numbers marks a gap, pass ", Argument("missing", strays)]
    return DataError(*parts, column=next(iter(unusable)))


def _states(reader: Reader, name: str) -> tuple[str, ...]:
    try:
        return find_states(reader.held(name), name, doubting=False)
    except SpellingError as error:  # their own advice is about a model file, and here there is none
        raise DataError(
            f"{error.cause}. If they are one value, spell them alike; if they are two, rename one, or pass "
            "the column as a categorical",
            column=name,
        ) from None
    except StatesError as error:
        raise DataError(
            f"{error.cause}. Leave it out with ", Argument("ignore", [name]), column=name
        ) from None
