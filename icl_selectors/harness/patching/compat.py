"""The lm-eval versions that we support, and every touch of its private names, but for our back ends' overrides."""

import argparse
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from icl_selectors.errors import SelectorError
from icl_selectors.harness.protocols import Task

SUPPORTED = "lm_eval>=0.4.12,<0.5"
CLI_MODULE = "lm_eval._cli.harness"
PLAN_KEY = "fewshot_plan"  # carries our plan through the harness, inside its dict of loaded tasks
_AS_INDEXED = {"resolve_func": False, "recursive": True}

surprises: list[str] = []  # ways in which the installed harness is not as expected


def check_version(version: str) -> None:
    if not (0, 4, 12) <= tuple(map(int, re.findall(r"\d+", version)[:3])) < (0, 5):
        surprises.append(f"version {version} is installed")


def require_supported() -> None:
    if surprises:
        raise SelectorError(f"icl-selectors needs {SUPPORTED}, but {surprises[0]}. Run: pip install '{SUPPORTED}'")


@contextmanager
def replaced(owner: Any, name: str, value: object) -> Iterator[None]:
    """Set an attribute of a module, class or instance for the length of a block."""
    own = {name: vars(owner)[name]} if name in vars(owner) else {}
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own:
            setattr(owner, name, own[name])
        else:
            delattr(owner, name)


def parsers(cli: Any) -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    """The parsers of `lm_eval` and of `lm_eval run`."""
    return cli._parser, cli._subparsers.choices["run"]


def flat_tasks(task_dict: Mapping[Any, Any]) -> dict[str, Any]:
    """The tasks that `evaluate` is given. In its older form, they are nested under their groups."""
    if "tasks" in task_dict:
        return dict(task_dict["tasks"])
    found: dict[str, Any] = {}
    for name, value in task_dict.items():
        found |= flat_tasks(value) if isinstance(value, Mapping) else {name: value}
    return found


def yaml_file(path: str) -> dict[str, Any] | None:
    """A task file's settings, with none of its functions imported."""
    if not Path(path).expanduser().is_file():
        return None
    try:
        from lm_eval.tasks._yaml_loader import load_yaml
    except ImportError:  # a selector that the file names is then found once the task is loaded
        return {}
    return load_yaml(path, resolve_func=False)


@contextmanager
def indexing_with(settings: Callable[[Path], dict[str, Any]]) -> Iterator[None]:
    """A task index that is built inside this block asks `settings` for what `parse_task_file` would give."""
    try:
        from lm_eval.tasks import _index, _yaml_loader
    except ImportError:  # indexing is then as slow as ever
        yield
        return

    def load_yaml(path: Path, **how: Any) -> dict[str, Any]:
        return settings(path) if how == _AS_INDEXED else _yaml_loader.load_yaml(path, **how)

    with replaced(_index, "load_yaml", load_yaml):
        yield


def parse_task_file(path: str, before_include: Callable[[str], None]) -> dict[str, Any]:
    """A task file's settings as the index has them. `before_include` hears of each further file before it is read."""
    from lm_eval.tasks import _yaml_loader

    load_yaml = _yaml_loader.load_yaml

    def load_included(included: Path, **how: Any) -> dict[str, Any]:
        before_include(str(included))
        return load_yaml(included, **how)

    with replaced(_yaml_loader, "load_yaml", load_included):
        return load_yaml(path, **_AS_INDEXED)


def task_file_parser() -> str:
    """The source file behind `parse_task_file`."""
    from lm_eval.tasks import _yaml_loader

    return _yaml_loader.__file__


def filters_of(task: Any) -> list[Any]:
    """Its pipelines of filters, in order. Each has a `name`, and can `apply` itself to instances."""
    return list(task._filters)


def metric_functions(task: Any) -> dict[str, Any] | None:
    return getattr(task, "_metric_fn_list", None)


def lower_length_limit(lm: Any, tokens: int) -> None:
    lm._max_length = min(tokens, lm._max_length or tokens)


def default_answer_tokens(lm: Any) -> int:
    return int(getattr(lm, "max_gen_toks", None) or getattr(lm, "_max_gen_toks", 256))


@functools.cache
def compile_templates_once() -> None:
    """The harness compiles a Jinja template for every doc that it renders, which would take most of a warm run."""
    from lm_eval.utils import env

    compile_template = env.from_string

    def compiled(*arguments: Any, **named: Any) -> Any:
        template = compile_template(*arguments, **named)
        template.globals = dict(template.globals)  # Jinja would flatten this chain of maps for every doc
        return template

    env.from_string = functools.lru_cache(maxsize=1024)(compiled)


def accept_shot_templates(task: Task) -> None:
    """The harness passes a template when it renders a shot, which its own Python task classes do not accept."""

    def ignoring_template(method: Callable[[Any], Any]) -> Callable[..., Any]:
        return lambda doc, _template=None: method(doc)

    for name in ("doc_to_text", "doc_to_target"):
        if len(inspect.signature(getattr(task, name)).parameters) == 1:
            setattr(task, name, ignoring_template(getattr(task, name)))
