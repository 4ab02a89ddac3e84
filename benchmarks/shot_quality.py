"""Judges selectors with no LLM, on rows carved from train. This is for choosing methods without touching evaluation.

For labels it gives the accuracy of the shots' vote and the share of shots with the row's label. For text it gives the
share of the gold output's word pairs that the shots hold, and how often they hold them all.

    python benchmarks/shot_quality.py icl_mtop,icl_sst5 mlsm forecast dpp:scale=0.05 --args encoder=NAME
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from icl_selectors import Example, make_selector
from icl_selectors.examples import fixed_labels
from icl_selectors.harness.command_line import parse_options
from icl_selectors.harness.fitting import open_task, task_manager
from icl_selectors.lexical import words
from icl_selectors.selectors.registry import selector_class


def judge(gold: Example, shots: Sequence[Example], labels: bool) -> tuple[float, float]:
    outputs = [shot.output for shot in shots]
    if labels:
        return Counter(outputs).most_common(1)[0][0] == gold.output, outputs.count(gold.output) / len(outputs)
    needed, *held = (set(itertools.pairwise(["", *words(text)])) for text in [gold.output, *outputs])
    covered = len(needed & set().union(*held)) / len(needed)
    return covered, covered == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks")
    parser.add_argument("selectors", nargs="+", metavar="NAME[:OPTIONS]")
    parser.add_argument("--args", default="", help="options for every selector that has them")
    parser.add_argument("--rows", type=int, default=500, help="carved rows, at most a quarter of the pool")
    args = parser.parse_args()
    print("| Task | Selector | Vote, or pairs covered | Same label, or all covered | Facts |\n|---|---|---|---|---|")
    for task in args.tasks.split(","):
        rows = open_task(task, "random", {}, 0, None, task_manager(task, None)).selector.pool.examples
        carved = set(np.random.default_rng(0).choice(len(rows), min(args.rows, len(rows) // 4), replace=False))
        pool, probes = [row for n, row in enumerate(rows) if n not in carved], [rows[n] for n in sorted(carved)]
        labels = fixed_labels(pool) is not None
        for spec in args.selectors:
            name, _, own = spec.partition(":")
            known = selector_class(name).options_type.model_fields
            options = {key: value for key, value in parse_options(args.args).items() if key in known}
            selector = make_selector(name, **options | parse_options(own)).fit(pool)
            picks = zip(probes, selector.select(probes, k=8), strict=True)
            marks = 100 * np.array([judge(gold, [pool[n] for n in shots.ids], labels) for gold, shots in picks], float)
            cells = [f"{column.mean():.1f} ± {column.std(ddof=1) / len(column) ** 0.5:.1f}" for column in marks.T]
            facts = {key: selector.facts[key] for key in ("skill", "blend") if key in selector.facts}
            print(f"| {task} | {spec} | {' | '.join(cells)} | {facts or ''} |", flush=True)


if __name__ == "__main__":
    main()
