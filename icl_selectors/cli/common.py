"""The arguments that `fit`, `pick` and `analyze` share."""

import argparse
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icl_selectors.core.pairs import model_arguments, parse_options
from icl_selectors.errors import SelectorError

if TYPE_CHECKING:
    from icl_selectors.core.scorer import Scorer

TASK_HELP = "a task's name or YAML file"
DEFAULT_SHOTS = 5


def add_selector_arguments(parser: argparse.ArgumentParser, sampler: str | None) -> None:
    if sampler:
        parser.add_argument(
            "--sampler", "--fewshot_sampler", default=sampler, help=f"the selector (default: {sampler})"
        )
    parser.add_argument(
        "--sampler_args",
        "--fewshot_sampler_args",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="selector options; `icl-select list NAME` shows them",
    )
    parser.add_argument("--seed", type=int, default=1234, help="the few-shot seed (default: lm-eval's, 1234)")
    parser.add_argument("--include_path", metavar="DIR", help="a folder of your own tasks")
    scorer = parser.add_argument_group("the LM for selectors that need one, such as epr, as lm-eval takes it")
    scorer.add_argument("--model", default="hf", help="the back end of an LM that the selector asks (default: hf)")
    scorer.add_argument("--model_args", metavar="ARGS", help="such as pretrained=EleutherAI/gpt-neo-125m")
    scorer.add_argument("--device", help="default: the best there is; the selector follows it to cuda:N")


def add_size_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--num_fewshot", "-k", type=int, metavar="K", help=f"shots a query (default: the task's, else {DEFAULT_SHOTS})"
    )
    parser.add_argument("--limit", type=int, metavar="N", help="use only the first N docs")


def check_sizes(args: argparse.Namespace) -> None:
    from icl_selectors.selection.typed import check_shots

    for flag in ("num_fewshot", "limit"):
        if (value := getattr(args, flag)) is not None and value < 1:
            raise SelectorError(f"--{flag} must be at least 1, not {value}.")
    check_shots(args.num_fewshot or 0)


def check_writable(folder: Path) -> None:
    """Before the work, which may take hours. Folders that are missing will be made."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise SelectorError(f"Cannot write to {folder}: {nearest} is not a folder that you may write to.")


def checked_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options of `--sampler`, checked before the harness takes its time to import."""
    from icl_selectors.selectors.registry import make_selector

    make_selector(args.sampler, **(options := parse_options(args.sampler_args)))
    return options


def on_the_models_card(run: Callable[[argparse.Namespace], None]) -> Callable[[argparse.Namespace], None]:
    """`--device cuda:N` reaches the selector, also where no LM is named."""

    @functools.wraps(run)
    def run_there(args: argparse.Namespace) -> None:
        if not (device := model_arguments(args.model_args).get("device", args.device)):
            return run(args)  # which may not need torch
        from icl_selectors.core.hardware import following

        with following(device):
            return run(args)

    return run_there


def scorer(args: argparse.Namespace) -> "Scorer | None":
    if args.model_args is None and args.model == "hf":
        return None
    from icl_selectors.core.hardware import pick_device
    from icl_selectors.harness.models.scorer import LMScorer

    return LMScorer(args.model, args.model_args, str(pick_device(args.device or "auto")))
