"""Imports run one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import bpe_spark

ROOT = Path(bpe_spark.__file__).parent
LAYERS = [
    *("version", "errors", "garbage", "progress", "settings", "kernels", "storage", "corpus"),
    *("text", "bpe", "unigram", "wordpiece", "tokenizer", "engine", "stages", "models"),
    *("commands", "cli"),
]


def imports():
    """What each module in a layer imports, within its functions too."""
    found = {}
    for path in ROOT.rglob("*.py"):
        name = path.relative_to(ROOT.parent).with_suffix("").parts
        if not name[1].startswith("__"):
            found[".".join(name)] = names = set()
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    names |= {alias.name for alias in node.names}
                elif isinstance(node, ast.ImportFrom):
                    names |= {node.module, *(f"{node.module}.{a.name}" for a in node.names)}
    return found


def layer(module):
    return LAYERS.index(module.split(".")[1])


def test_a_module_imports_only_from_its_own_layer_and_earlier_ones():
    upward = [
        (module, name)
        for module, names in imports().items()
        for name in names
        if name.startswith("bpe_spark.") and layer(name) > layer(module)
    ]
    assert not upward


def test_no_modules_import_each_other():
    graph = imports()
    assert set(TopologicalSorter(graph).static_order()) >= graph.keys()


def test_only_the_spark_engine_imports_spark():
    users = [
        module
        for module, names in imports().items()
        if any(name.partition(".")[0] in ("pyspark", "py4j") for name in names)
    ]
    assert users and all(module.startswith("bpe_spark.engine.spark.") for module in users)
