"""The arguments that several commands share."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from pgm_engine.data.decimals import marks
from pgm_engine.data.labels import Vocabulary
from pgm_engine.errors import DataError, PGMError, needing
from pgm_engine.model import Model
from pgm_engine.resources import time_limit

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def _bytes(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*(?:e\d\d?)?) ?([kmgt]?)(i?)b?", text.strip().lower())
    if not match:
        raise typer.BadParameter("write a size such as 500MB or 2GB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]])


def _limit_time(context: typer.Context, seconds: float | None) -> None:
    if seconds is not None:
        context.with_resource(time_limit(seconds))


def _connect(context: typer.Context, scheduler: str | None) -> None:
    if scheduler:
        context.with_resource(connect(scheduler))


def connect(scheduler: str) -> Any:
    """A Dask client, which is the current one until it is closed."""
    with needing("Dask", "cluster", "--scheduler"):
        from distributed import Client
    try:
        return Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise PGMError(f"cannot reach a Dask scheduler at {scheduler!r}: {error}") from None


ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.", show_default=False)]
Evidence = Annotated[
    list[str] | None,
    typer.Option("--evidence", "-e", metavar="NAME=LABEL", help="A finding; NAME=A,B means one of A and B."),
]
EvidenceFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Findings in a UAI evidence file.")]
Likelihood = Annotated[
    list[str] | None,
    typer.Option("--likelihood", "-l", metavar="NAME=W,W", help="Virtual evidence: a weight for each state."),
]
Do = Annotated[list[str] | None, typer.Option("--do", metavar="NAME=LABEL", help="An intervention.")]
MemoryLimit = Annotated[
    int | None, typer.Option(parser=_bytes, metavar="SIZE", help="The most memory to use, such as 2GB.")
]
TimeLimit = Annotated[
    float | None,
    typer.Option(
        callback=_limit_time, metavar="SECONDS", help="Refuse exact inference that would take longer; 3600."
    ),
]
Workers = Annotated[
    str | None,
    typer.Option(
        callback=_connect, metavar="ADDRESS", help="Run a wide model's slices on this Dask cluster."
    ),
]
Engine = Annotated[str, typer.Option(metavar="NAME", help="For sequences: auto, hmm, junction_tree, kalman.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seed = Annotated[int | None, typer.Option(min=0, help="Makes the random numbers repeatable.")]
Samples = Annotated[int | None, typer.Option(help="How many to draw; 100,000 by default.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")]
PlotFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Also plot it: .svg, .png or .pdf.")]
Force = Annotated[bool, typer.Option("--force", help="Let the output replace an input file.")]
Replace = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]


def split_words(model: Model, words: list[str] | None, others: Any = None) -> tuple[list[str], list[str]]:
    """Positional words as names and findings, since `-e a=x b=y` leaves `b=y` among them.

    `others` is true if --do or --likelihood was given, and so could be what such a word belongs to.
    """
    pairs = [word for word in words or () if "=" in word and word not in model.nodes]
    if pairs and others:
        raise DataError(f"put -e, --likelihood or --do before {pairs[0]!r}, to say which it is")
    return [word for word in words or () if word not in pairs], pairs


def findings(
    model: Model,
    evidence: Iterable[str] | None,
    likelihood: Iterable[str] | None = None,
    do: Iterable[str] | None = None,
    evidence_file: Path | None = None,
) -> dict[str, Any]:
    """The `evidence`, `likelihood` and `do` arguments of a verb, from NAME=VALUE words."""
    vocabulary = model.derived(Vocabulary)
    words = list(evidence or ())
    if evidence_file:
        from pgm_engine.formats.uai import read_evidence

        words += [f"{name}={label}" for name, label in read_evidence(evidence_file).items()]
    return {
        "evidence": _pairs(vocabulary, words),
        "likelihood": _pairs(vocabulary, likelihood or (), lists=True),
        "do": _pairs(vocabulary, do or ()),
    }


def protect_inputs(output: Path | None, force: bool, *inputs: Path | None) -> None:
    """Refuse an output file that is also an input, or whose folder does not exist."""
    if output is None:
        return
    if not output.parent.is_dir():
        raise PGMError(f"cannot write {output}: there is no folder {output.parent}")
    if output.exists() and not force and any(p and p.exists() and output.samefile(p) for p in inputs):
        raise PGMError(f"{output} is an input of this command; choose another output, or add --force")


def protect_existing(output: Path | None, force: bool) -> None:
    """Refuse to write a starter model over a file, which its owner may have edited since."""
    if output and output.is_file() and not force:
        raise PGMError(f"{output} exists; choose another name, or add --force")


def _pairs(vocabulary: Vocabulary, words: Iterable[str], lists: bool = False) -> dict[str, Any]:
    pairs: dict[str, Any] = {}
    for word in words:
        # A name may itself hold "=", as may a label.
        cuts = [i for i, character in enumerate(word) if character == "="]
        cut = next((i for i in cuts if word[:i] in vocabulary.nodes), cuts[0] if cuts else 0)
        name, value = word[:cut], word[cut + 1 :]
        if not name or not value.strip():
            raise DataError(f"write a finding as NAME=VALUE, not {word!r}")
        if name in pairs:
            raise DataError(f"{name!r} is given twice; for one of several labels write {name}=A,B")
        states = vocabulary.states.get(name)
        several = lists or ("," in value and not (states and states.candidates(value)))
        if several and not lists and states and states.cuts and marks(value):
            raise DataError(
                f"{word!r} may be one number or several; write a decimal point, or list the states' labels"
            )
        pairs[name] = value.split(",") if several else value
        for part in pairs[name][1:] if several else ():
            if "=" in part and not (states and states.candidates(part)):
                raise DataError(
                    f"{word!r} holds more than one finding; give each its own option: -e A=x -e B=y"
                )
    return pairs
