"""The layout that docs/design.md describes holds."""

import ast
import importlib.util
import re
import sys

from tests.support.pages import ROOT

PACKAGE = ROOT / "src" / "checkpoint_vault"
LAYERS = ["cli", "maintenance", "protection", "stores", "options", "config", "readable", "envelope", "vault", "detect"]
LAYERS += ["keys", "backends"]
FRONT_DOORS = ["stores", "readable", "envelope", "vault", "detect"]


def imports():
    """Yield each file's first folder or name in the package, with a module that it imports."""
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((parts[0], alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = ".".join(("checkpoint_vault", *parts[:-1]))
                name = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names = [name] if node.module else [f"{name}.{alias.name}" for alias in node.names]
                yield from ((parts[0], each) for each in names)


OWN = [(source, *name.split(".")[1:]) for source, name in imports() if name.startswith("checkpoint_vault.")]


def test_imports_run_down_the_layers():
    def depth(name):
        name = name.removesuffix(".py")
        on_top = name in ("__init__", "ag_ui", "foundry", "masking", "testing")
        return LAYERS.index(name) if name in LAYERS else -1 if on_top else len(LAYERS)

    assert len(OWN) > 100
    assert [each for each in OWN if depth(each[1]) < depth(each[0])] == []


def test_a_folder_is_entered_by_its_front_door():
    inside = {each for each in OWN if each[1] in FRONT_DOORS and each[0] != each[1] and len(each) > 2}
    # These need extras, so the front door cannot import them.
    assert inside == {(f"{host}.py", "stores", "hosts", host) for host in ("ag_ui", "foundry")}


def test_the_detector_knows_nothing_of_the_framework():
    assert [name for source, name in imports() if source == "detect" and name.startswith("agent_framework")] == []


def test_what_is_imported_is_declared():
    declared = set(re.findall(r'"([a-z][\w-]+)', (ROOT / "pyproject.toml").read_text(encoding="utf-8")))
    packages = {name.partition(".")[0] for _, name in imports()} - sys.stdlib_module_names - {"checkpoint_vault"}
    brought = {"botocore", "requests"}  # only their errors and settings, as boto3's and hvac's interface
    packages = {"pywin32" if each.startswith("win32") else each for each in packages}
    assert [each for each in packages - brought if not any(each.replace("_", "-") in name for name in declared)] == []
