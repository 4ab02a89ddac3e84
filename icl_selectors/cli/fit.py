"""`icl-select fit`."""

import argparse
from pathlib import Path

from icl_selectors.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", "--tasks", required=True, help="a task's name or YAML file")
    parser.add_argument("--output_path", "--output", required=True, type=Path, metavar="DIR", help="a new folder")
    common.add_selector_arguments(parser, "ttf")


def run(args: argparse.Namespace) -> None:
    from icl_selectors.training.checkpoint import Checkpoint, require_unused

    folder = args.output_path.expanduser().absolute()
    require_unused(folder)
    from icl_selectors.harness import fitting

    cached = fitting.fit_on_task(
        task=args.task,
        sampler=args.sampler,
        options=common.selector_options(args),
        seed=args.seed,
        scorer=common.scorer(args),
        task_manager=fitting.task_manager(args.task, args.include_path),
    )
    Checkpoint.open(cached).copy_to(folder)
    print(f"Saved. Use it with: --fewshot_sampler {args.sampler} --fewshot_sampler_args checkpoint={args.output_path}")
