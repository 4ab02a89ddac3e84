"""`icl-select fit`."""

import argparse
import shlex
from pathlib import Path

from icl_selectors.cli import common
from icl_selectors.harness.patching.logs import command_log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--task", "--tasks", required=True, help=f"{common.TASK_HELP}; for udr also a group, or several as A,B"
    )
    parser.add_argument("--output_path", "--output", required=True, type=Path, metavar="DIR", help="a new folder")
    common.add_selector_arguments(parser, "ttf")


@command_log()
@common.on_the_models_card
def run(args: argparse.Namespace) -> None:
    folder = args.output_path.expanduser().absolute()
    common.check_writable(folder)
    options = common.checked_options(args)
    from icl_selectors.training.checkpoint import Checkpoint, require_unused

    require_unused(folder)
    from icl_selectors.harness.run import fitting
    from icl_selectors.harness.tasks.manager import task_manager

    cached = fitting.fit_on_task(
        task=args.task,
        sampler=args.sampler,
        options=options,
        seed=args.seed,
        scorer=common.scorer(args),
        task_manager=task_manager(fitting.task_names(args.task), args.include_path),
    )
    Checkpoint.open(cached).copy_to(folder)
    option = shlex.quote(f"checkpoint={args.output_path}")
    print(f"Saved. Use it with: --fewshot_sampler {args.sampler} --fewshot_sampler_args {option}")
