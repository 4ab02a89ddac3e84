"""What we import must be declared, or it is installed only for as long as another package happens to need it."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def canonical(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.fixture(scope="module")
def distributions():
    return packages_distributions()


@pytest.mark.parametrize(
    ("folder", "extras"),
    [
        ("icl_selectors", ["vllm", "cluster"]),
        ("task_configs", []),
        ("tests", ["dev", "vllm"]),
        ("benchmarks", ["bench", "vllm"]),
    ],
)
def test_every_imported_package_is_declared(folder, extras, distributions):
    requirements = [PROJECT["name"], *PROJECT["dependencies"]]
    requirements += [one for extra in extras for one in PROJECT["optional-dependencies"][extra]]
    for file in (ROOT / folder).glob("*requirements.txt"):  # a peer that needs an environment of its own
        requirements += re.findall(r"^\w.*", file.read_text("utf-8"), re.MULTILINE)
    declared = set(map(canonical, requirements))
    undeclared = {
        module: file.name
        for file in (ROOT / folder).rglob("*.py")
        for module in imported(file)
        if module not in sys.stdlib_module_names
        and not file.with_name(f"{module}.py").exists()
        and declared.isdisjoint(map(canonical, distributions.get(module, [module])))
    }
    assert not undeclared


def test_every_dependency_has_a_lower_bound():
    assert [requirement for requirement in PROJECT["dependencies"] if ">=" not in requirement] == []
