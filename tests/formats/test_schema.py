"""The JSON Schema agrees with the readers of model files."""

import json
import re
from itertools import product
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

import pgm_engine as pgm
from pgm_engine.cli import main
from pgm_engine.cpds.registry import families
from pgm_engine.documents.entry import Entry
from pgm_engine.formats import yaml_file
from pgm_engine.formats.schema import schema
from pgm_engine.model import document
from pgm_engine.model.nodes import _COMMON_KEYS

SCHEMA, FAMILIES = schema(), dict(families())
DEFINITIONS = SCHEMA["definitions"]
VALIDATOR = Draft7Validator(SCHEMA)
MODELS = sorted((Path(__file__).parents[2] / "models").glob("*.yaml"))

COIN = "nodes: {a: {states: [x, y], %s}}"
NORMAL = "nodes: {a: {type: gaussian, %s}}"
MACHINE = "{kind: hierarchical, root: m, observations: {o: {%s}}, machines: {m: {states: {s: {%s}}}}}"
MARKOV = "{kind: markov, nodes: {a: {states: [0, 1]}}, factors: [{%s}]}"
NOISY = "nodes: {a: {states: [x, y]}, b: {type: noisy_or, states: [x, y], parents: a, %s}}"
GOOD = [
    NOISY % "causes: {a: {x: 0.8}}, leak: 1/100, fixed: [leak]",
    NOISY % "causes: {a: [x]}, prior: 2",
    "nodes: {x: {input: true, columns: [p, q]}}",
    "nodes: {u: {input: yes, states: [0, 1]}, v: {input: true, type: table}}",
    "nodes: {x: {input: true}, a: {type: poisson, parents: x, coefficients: {x: -1}, origin: {x: 2},"
    " fixed: [coefficients x], tied: coefficients}}",
    "kind: dynamic\nnodes:\n  a: {states: [0, 1], parents: a@t-1, initial: stationary}\n"
    "  b: {type: gaussian, parents: [b@t-2], initial: {}}\n"
    "  c: {type: gaussian, parents: [b, c@t-1], initial: {mean: 0, coefficients: {b: -1}}}",
    "nodes: {1: {states: [1, 01, 1.0, true, null, no]}, b: {parents: 1, hidden: yes}, c: }",
    "nodes: {a: {states: [1, true]}, b: {states: [x, y], parents: [a], table: {1: [1, 0], else: {y: 1}}}}",
    "nodes: {a: {states: [x, y], prior: 2}, b: {same_as: a, description: 2024}}",
    COIN % "table: [1/3, 2 / 3], prior: {x: 1e-3, y: 4}, fixed: True, parents: []",
    COIN % "table: [1.0005, '0']",
    NORMAL % "columns: [p, q], mean: {p: -1/2}, covariance: [[2, -1], [-1, 2]]",
    NORMAL % "columns: [p, q], covariance: diagonal",
    "kind: dynamic\nnodes:\n  a: {states: [0, 1], ends: 1}\n"
    "  b: {type: gaussian, parents: a@t-1, initial: {mean: -1}}",
    MACHINE % ("", "emit: , next: [s], exit: true"),
    MACHINE % ("type: poisson", "emit: {o: 3}, next: s"),
    MACHINE % ("type: gaussian", "emit: {o: {mean: -3, variance: 1}}, next: {s: 1/2}, exit: 1/2"),
    MACHINE % ("type: gaussian, columns: [p, q], covariance: full", "emit: true"),
    MACHINE % ("states: [mean, 2]", "emit: {o: {mean: 0.5, 2: 0.5}}"),
    COIN % "table: [1, 0], support: all, tied: [table]",
    NORMAL % "mean: 3, fixed: [mean], tied: variance",
    "nodes: {a: {type: poisson, zero_inflation: true}, b: {type: poisson, rate: 2, zero_inflation: 0.1}}",
    MACHINE % ("type: poisson, zero_inflation: true, tied: [rate]", "emit: true"),
    MACHINE % ("states: [x, y]", "emit: {o: [1, 0]}, support: {o: [y]}"),
    MARKOV % "scope: [a], table: {0: 30, 1: 0}",
]
BAD = [
    NOISY % "causes: {a: 0.8}",
    COIN % "leak: 0.1",
    COIN % "input: true, table: [0.5, 0.5]",
    NORMAL % "input: true",
    "nodes: {x: {input: true}, a: {type: poisson, parents: x, coefficients: 3}}",
    MACHINE % ("type: gaussian, parents: [o@t-1]", "emit: true"),
    "[]",
    "name: nothing",
    "nodes: {}",
    "nodes: [a, b]",
    "{format: 3, nodes: {a: }}",
    "{kind: hmm, nodes: {a: }}",
    "{nodes: {a: }, root: a}",
    "{nodes: {a: }, edges: []}",
    "nodes: {a: {states: 2}}",
    "nodes: {a: {states: []}}",
    "nodes: {a: {states: [[x], y]}}",
    "nodes: {a: {type: normal}}",
    "nodes: {a: {type: poisson, rate: -1}}",
    "nodes: {a: {type: decision}}",
    "nodes: {a: {type: decision, states: [x, y], table: [1, 0]}}",
    "nodes: {a: {type: utility, states: [x, y]}}",
    "{kind: dynamic, nodes: {a: {type: utility, utility: 1}}}",
    COIN % "utility: 1",
    COIN % "parent: b",
    COIN % "table: [-0.1, 1.1]",
    COIN % "table: [30, 70]",
    COIN % "table: [30%, 70%]",
    COIN % "table: 0.5",
    COIN % "hidden: maybe",
    COIN % "same_as: a, table: [1, 0]",
    NORMAL % "mean: high",
    NORMAL % "zero_inflation: true",
    COIN % "support: some",
    NORMAL % "variance: -1",
    NORMAL % "covariance: full",
    NORMAL % "columns: [p], covariance: round",
    NORMAL % "columns: [p], variance: [1], covariance: [[1]]",
    "{kind: hierarchical, root: m, observations: {o: }}",
    "{kind: hierarchical, root: m, observations: {o: }, machines: {m: {states: {a/b: {emit: true}}}}}",
    MACHINE % ("", "next: [s]"),
    MACHINE % ("", "emit: true, call: m"),
    MACHINE % ("", "emit: true, exit: 2"),
    MACHINE % ("", "emit: true, next: {s: often}"),
    MACHINE % ("parents: [s]", "emit: true"),
    MACHINE % ("type: gaussian", "emit: {o: {mean: -3, deviation: 1}}"),
    MARKOV % "scope: [a]",
    MARKOV % "scope: [a], table: [1, -1]",
    "{kind: markov, nodes: {a: {states: [x], table: [1]}}}",
]


class EditorLoader(yaml.SafeLoader):
    """Scalars as the core schema of YAML 1.2 types them, and keys as text, which is what editors validate."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def construct_mapping(self, node, deep=False):
        return {key.value: self.construct_object(value, deep=True) for key, value in node.value}


for tag, pattern in {
    "null": r"null|Null|NULL|~|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
}.items():
    EditorLoader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(f"({pattern})$"), None)


def faults(text):
    return [error.message for error in VALIDATOR.iter_errors(yaml.load(text, EditorLoader))]


def read(text):
    return yaml_file.read(text.encode(), "model.yaml")


def test_the_command_prints_or_writes_a_valid_schema(capsys, tmp_path):
    for more in ([], ["-o", str(tmp_path / "schema.json")]):
        with pytest.raises(SystemExit, match="0"):
            main(["schema", *more])
    assert (
        json.loads(capsys.readouterr().out) == json.loads((tmp_path / "schema.json").read_text()) == schema()
    )
    Draft7Validator.check_schema(SCHEMA)


@pytest.mark.parametrize("text", [*(pytest.param(p.read_text("utf-8"), id=p.stem) for p in MODELS), *GOOD])
def test_models_pass_as_typed_and_as_saved(text):
    assert faults(text) == faults(yaml_file.write(read(text))) == []


@pytest.mark.parametrize("text", BAD)
def test_both_refuse_a_bad_document(text):
    assert faults(text)
    with pytest.raises(pgm.ModelError):
        read(text)


def test_the_schema_has_the_keys_that_the_readers_accept(monkeypatch):
    asked, mapping = set(), Entry.mapping

    def recording(entry, valid=None, what="key"):
        if valid is not None and what == "key":
            asked.add(frozenset(valid))
        return mapping(entry, valid, what)

    monkeypatch.setattr(Entry, "mapping", recording)
    for text in [*GOOD, MACHINE % ("type: poisson", "emit: {o: {rate: 3}}")]:
        read(text)
    tops = {keys for keys in asked if "format" in keys}
    numbers = {frozenset(family.declared) for family in FAMILIES.values() if family.type != "table"}
    assert set(SCHEMA["properties"]) == set().union(*tops)
    assert set(DEFINITIONS["parameters"]["anyOf"][1]["properties"]) == {"coefficients", "origin"}.union(
        *numbers
    )
    own = (key for family in FAMILIES.values() for key in (*family.declared, *family.node_keys))
    assert set(DEFINITIONS["node"]["properties"]) == {*_COMMON_KEYS, *own, "utility"}
    assert all(frozenset(DEFINITIONS[part]["properties"]) in asked for part in ("machine", "state", "factor"))
    assert SCHEMA["properties"]["kind"]["enum"] == list(document._KINDS)
    assert DEFINITIONS["type"]["enum"] == [*sorted(FAMILIES), "decision", "utility"]


@pytest.mark.parametrize("kind, family", list(product(["network", "dynamic"], FAMILIES)))
def test_both_allow_a_key_on_the_same_kinds_and_types(kind, family):
    for key in DEFINITIONS["node"]["properties"].keys() - {"type"}:
        needed = {name: 1 for name, parameter in FAMILIES[family].declared.items() if parameter.given}
        doc = {
            "kind": kind,
            "nodes": {"a": {"type": family, **({} if key == "same_as" else needed), key: {"unfit": "value"}}},
        }
        with pytest.raises(pgm.ModelError) as refusal:
            pgm.from_dict(doc)
        misplaced = re.search("belongs to a node of type|needs 'kind", str(refusal.value))
        forbidden = any(error.schema is False for error in VALIDATOR.iter_errors(doc))
        assert forbidden == bool(misplaced), key


def test_every_key_has_a_description():
    for owner in (SCHEMA, *DEFINITIONS.values()):
        for key, part in owner.get("properties", {}).items():
            assert "description" in part or "description" in DEFINITIONS[part["$ref"].split("/")[-1]], key
