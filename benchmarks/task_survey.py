"""Groups the task files that lm-eval ships by what matters to selection, and prints the counts of docs/task-shapes.md.

    python benchmarks/task_survey.py

It reads YAML only: it downloads nothing, and runs none of the tasks' code.
"""

import functools
import importlib.metadata
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

Config = dict[str, Any]


class Loader(yaml.CSafeLoader):
    """Keeps a `!function` as text."""


Loader.add_constructor("!function", lambda _loader, node: f"!function {node.value}")


@functools.cache
def read_config(path: Path) -> Config:
    config = yaml.load(path.read_bytes(), Loader)
    included = config.pop("include", [])
    merged: Config = {}
    for name in included if isinstance(included, list) else [included]:
        merged |= read_config(path.parent / name)
    return merged | config


def shot_settings(config: Config) -> Config:
    return config.get("fewshot_config") or {}


def pool_split(config: Config) -> str | None:
    """In the harness's order of preference. None where the shots are written in the definition."""
    shots = shot_settings(config)
    if (split := shots.get("split", config.get("fewshot_split"))) or shots.get("samples") is not None:
        return split
    return config.get("training_split") or config.get("validation_split") or config.get("test_split")


def shares_split(config: Config) -> bool:
    return "class" not in config and pool_split(config) == (config.get("test_split") or config.get("validation_split"))


def has_fixed_text(config: Config) -> bool:
    text = config.get("doc_to_text")
    return isinstance(text, str) and not re.search(r"\{[{%]|^!function|^[\w ]+$", text)


# A file is counted in the first of these that fits it.
STOCK: dict[str, Callable[[Config], object]] = {
    "Stock: perplexity": lambda config: config.get("output_type") == "loglikelihood_rolling",
    "Stock: images or sound": lambda config: config.get("doc_to_image") or config.get("doc_to_audio"),
    "Stock: `num_fewshot: 0`": lambda config: config.get("num_fewshot") == 0,
}
OUTCOMES = STOCK | {
    "Decided at run time: a Python class": lambda config: "class" in config,
    "Selects from shots written in the definition": lambda config: pool_split(config) is None,
    "Selects from the evaluation split, without the doc": shares_split,
    "Selects from another split": lambda _config: True,
}


def has_few_rows(config: Config) -> bool:
    """A definition gives no sizes. A `dev` split and shots written by hand are a few rows by custom."""
    return pool_split(config) in ("dev", None) and not shares_split(config)


def names_another_split(config: Config) -> bool:
    evaluated = config.get("test_split") or config.get("validation_split")
    return bool({config.get("training_split"), config.get("validation_split")} - {None, "dev", evaluated})


# Whether there is more to choose from than a handful of rows. A file is counted in the first that fits it.
CHOICE: dict[str, Callable[[Config], object]] = {
    "None: stock prompts, or decided at run time": (
        lambda config: "class" in config or any(fits(config) for fits in STOCK.values())
    ),
    "Yes, from the evaluation split": shares_split,
    "Yes, from another split": lambda config: not has_few_rows(config),
    "With `pool=`, from another split that the definition names": names_another_split,
    "With `pool=`, from the evaluation split or one that the definition does not name": lambda _config: True,
}

# These overlap, and are counted among the files that do not keep stock prompts.
TRAITS: dict[str, Callable[[Config], object]] = {
    "Has no shots unless `--num_fewshot` is given": lambda config: config.get("num_fewshot") is None,
    "Names `first_n`, which the flag replaces": lambda config: shot_settings(config).get("sampler") == "first_n",
    "Pool is a split called `dev`": lambda config: pool_split(config) == "dev",
    "`process_docs`": lambda config: config.get("process_docs"),
    "`process_docs` on a pool that is the evaluation split": (
        lambda config: config.get("process_docs") and shares_split(config)
    ),
    "Text comes from a function": lambda config: str(config.get("doc_to_text")).startswith("!function"),
    "Text is empty or constant": has_fixed_text,
    "Gold is always the same choice": lambda config: isinstance(config.get("doc_to_target"), int),
    "Shots have their own template": lambda config: {"doc_to_text", "doc_to_target"} & shot_settings(config).keys(),
    "`gen_prefix`": lambda config: config.get("gen_prefix"),
}


def print_table(heading: str, counts: dict[str, int], total: int) -> None:
    print(f"\n| {heading} | Files | Share |\n|---|--:|--:|")
    for name, count in counts.items():
        print(f"| {name} | {count:,} | {count / total:.1%} |")


def main() -> None:
    harness = importlib.metadata.distribution("lm_eval")
    configs = [read_config(path) for path in Path(str(harness.locate_file("lm_eval/tasks"))).rglob("*.yaml")]
    groups = sum("group" in config and "class" not in config for config in configs)
    tasks = [config for config in configs if "class" in config or ("task" in config and "group" not in config)]
    print(
        f"lm-eval {harness.version} ships {len(configs):,} YAML files: {len(tasks):,} tasks, {groups:,} groups and "
        f"{len(configs) - len(tasks) - groups:,} templates. Shares are of the tasks."
    )
    outcomes = Counter(next(name for name, fits in OUTCOMES.items() if fits(config)) for config in tasks)
    print_table("Outcome", dict(outcomes.most_common()), len(tasks))
    choice = Counter(next(name for name, fits in CHOICE.items() if fits(config)) for config in tasks)
    print_table("A real choice of shots", {name: choice[name] for name in CHOICE}, len(tasks))
    selecting = [config for config in tasks if not any(fits(config) for fits in STOCK.values())]
    traits = {name: sum(bool(fits(config)) for config in selecting) for name, fits in TRAITS.items()}
    print_table("Trait", traits, len(tasks))


if __name__ == "__main__":
    main()
