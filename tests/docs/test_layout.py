"""Imports run down the layers of docs/development.md only."""

import ast
import importlib.util

from tests.support.pages import ROOT

LAYERS = ["cli", "maintenance", "stores", "config", "redaction", "vault", "keys", "backends"]


def test_no_layer_imports_one_above_it():
    upward, checked = [], 0
    for depth, layer in enumerate(LAYERS):
        for path in (ROOT / "src" / "checkpoint_vault" / layer).rglob("*.py"):
            package = ".".join(path.relative_to(ROOT / "src").parts[:-1])
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.ImportFrom):
                    name = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    checked += 1
                    if name.startswith(tuple(f"checkpoint_vault.{above}" for above in LAYERS[:depth])):
                        upward.append((path.name, name))
    assert checked > 100
    assert upward == []
