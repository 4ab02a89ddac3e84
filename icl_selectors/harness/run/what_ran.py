"""Makes lm-eval's own parts of the results say which selector ran, and with how many shots."""

import math
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from icl_selectors.core.record import STOCK, STOCK_SAMPLERS, VERSION_KEY, Record


def write_records(results: dict[str, Any], records: Mapping[str, Record]) -> None:
    """The table and the loggers, Weights & Biases among them, read `n-shot` and `configs`."""
    results["fewshot_sampler"] = {name: record.stored() for name, record in records.items()}
    results[VERSION_KEY] = version("icl-selectors")
    for name, record in records.items():
        config = results["configs"][name]
        shots = config["fewshot_config"] = dict(config.get("fewshot_config") or {})
        if record.status == "selected":
            # Rounded down, so that a few lost shots still show.
            mean = math.floor(100 * record.mean_shots + 1e-6) / 100
            config["num_fewshot"] = results["n-shot"][name] = int(mean) if mean.is_integer() else mean
            shots |= {"sampler": record.selector} | ({"split": pool} if (pool := record.options.get("pool")) else {})
            config["metadata"] = {**(config.get("metadata") or {}), "fewshot_sampler_args": record.options}
        elif record.reason is None:
            shots["sampler"] = record.selector
        elif isinstance(shots.get("sampler"), str) and shots["sampler"] not in STOCK_SAMPLERS:
            shots["sampler"] = STOCK
    for group in results.get("group_subtasks", {}):
        counts = _counts(results, group)
        results["n-shot"].pop(group, None)
        if len(counts) == 1:
            results["n-shot"][group] = counts.pop()


def _counts(results: Mapping[str, Any], name: str) -> set[float]:
    if name in results["configs"]:
        return {results["n-shot"].get(name, 0)}
    return {count for member in results["group_subtasks"].get(name, ()) for count in _counts(results, member)}


def with_selector_names(results: Mapping[str, Any]) -> dict[str, Any]:
    """For lm-eval's table, whose n-shot column then reads `4.8 (mlsm)`."""
    ran = {name: results["configs"][name]["fewshot_config"].get("sampler") for name in results["fewshot_sampler"]}

    def samplers(name: str) -> set[str | None]:
        members = () if name in results["configs"] else results.get("group_subtasks", {}).get(name, ())
        return {one for member in members for one in samplers(member)} or {ran.get(name)}

    counts = dict(results["n-shot"])
    for name in {*counts, *results.get("group_subtasks", ())}:
        sampler, *others = samplers(name)
        if isinstance(sampler, str) and not others and counts.get(name) != 0:
            counts[name] = f"{counts.get(name, '')} ({sampler})".strip()
    return {**results, "n-shot": counts}
