"""The files behind code: what a module imports or names, and the versions of the libraries among that."""

import ast
import functools
import importlib.metadata
import importlib.util
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from icl_selectors import cache
from icl_selectors.cache.store import file_hash

_PACKAGE = Path(__file__).parents[1].resolve()
_INSTALLED = [Path(folder).resolve() for folder in (*site.getsitepackages(), site.getusersitepackages())]
_LIBRARIES = [*_INSTALLED, Path(sysconfig.get_path("stdlib")).resolve(), _PACKAGE]
_distributions = functools.cache(importlib.metadata.packages_distributions)


def files_digest(files: Iterable[Path]) -> str:
    """Of these files, of all that they import or name, and of the versions of the libraries that they import."""
    parts, seen, waiting = set(), set(), list(files)
    while waiting:
        if (file := waiting.pop()) in seen:
            continue
        seen.add(file)
        tree = ast.parse(file.read_bytes())
        parts.add(cache.digest(file.name, ast.unparse(tree)))  # without comments and layout
        parts |= {cache.digest(data.name, file_hash(data)) for data in _named_files(tree, file.parent)}
        for package, module in _imports(tree, file.parent):
            if is_library(module):
                parts.add(library_version(package))
            elif module.suffix == ".py":
                waiting.append(module)
    return cache.digest(sorted(parts))


def is_library(file: Path) -> bool:
    """lm-eval is one even in a clone, but people edit its tasks wherever they are."""
    return (any(map(file.is_relative_to, _LIBRARIES)) or file.is_relative_to(_harness_folder())) and (
        "/lm_eval/tasks/" not in file.as_posix()
    )


@functools.cache
def _harness_folder() -> Path:
    return next((root / "lm_eval" for root in _root_of("lm_eval")), _PACKAGE).resolve()


def _imports(tree: ast.AST, folder: Path) -> Iterator[tuple[str, Path]]:
    """The files that a module's imports may load, also those inside functions. Imports nothing."""
    for node in ast.walk(tree):
        level, names = 0, []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            level, names = node.level, [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            names = [text for argument in node.args[:1] for text in _texts(argument) if text[:1].isidentifier()]
        for parts in (name.split(".") for name in names):
            roots = [[folder, *folder.parents][level - 1]] if level else [folder, *_root_of(parts[0])]
            for stem in (root.joinpath(*parts[:end]) for root in roots for end in range(1, len(parts) + 1)):
                files = (stem.with_name(f"{stem.name}.py"), stem / "__init__.py")
                yield from ((parts[0], file.resolve()) for file in files if file.is_file())


def _root_of(package: str) -> list[Path]:
    with suppress(ImportError, ValueError):
        if package not in sys.stdlib_module_names and (spec := importlib.util.find_spec(package)):
            return [Path(place).parent for place in spec.submodule_search_locations or filter(None, [spec.origin])]
    return []


def _texts(tree: ast.AST) -> Iterable[str]:
    return {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _named_files(tree: ast.AST, folder: Path) -> Iterator[Path]:
    """Files that the code names in so many words, such as a list of synonyms beside it."""
    names = [text for text in _texts(tree) if re.fullmatch(r"[\w./ -]{1,200}", text, re.ASCII)]
    folders = [folder, Path.cwd(), *(folder / name for name in names if name[0].isalnum() and (folder / name).is_dir())]
    for file in (parent / name for parent in folders for name in names):
        with suppress(OSError):
            if file.suffix and file.is_file():
                yield file


@functools.cache
def library_version(package: str) -> str:
    """Ours is its source, since a clone keeps its number through many changes."""
    if package == _PACKAGE.name:
        return cache.digest([file.read_text("utf-8") for file in sorted(_PACKAGE.rglob("*.py"))])
    with suppress(importlib.metadata.PackageNotFoundError):
        return f"{package} {importlib.metadata.version(package)}"
    return f"{package} {sorted(map(importlib.metadata.version, _distributions().get(package, [])))}"
