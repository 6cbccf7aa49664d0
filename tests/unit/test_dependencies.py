"""What the package imports is what it declares: a development environment would hide a missing line."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from helpers import ROOT

# Part of faust-streaming's own interface, and installed by it.
BROUGHT_ALONG = {"mode-streaming"}


def test_every_import_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [*project["dependencies"], *(line for extra in project["optional-dependencies"].values() for line in extra)]
    declared = {re.match(r"[\w-]+", line)[0] for line in lines} | BROUGHT_ALONG
    nodes = [node for path in ROOT.glob("delay_plugin/**/*.py") for node in ast.walk(ast.parse(path.read_text()))]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    outside = {module.split(".")[0] for module in modules} - sys.stdlib_module_names - {"delay_plugin"}

    providers = packages_distributions()
    assert {providers[module][0].lower().replace("_", "-") for module in outside} - declared == set()
