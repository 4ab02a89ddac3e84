"""The arguments that `fit`, `pick` and `analyze` share."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from icl_selectors.selectors.context import Scorer


def add_selector_arguments(parser: argparse.ArgumentParser, sampler: str | None) -> None:
    if sampler:
        parser.add_argument(
            "--sampler", "--fewshot_sampler", default=sampler, help=f"the selector (default: {sampler})"
        )
    parser.add_argument(
        "--sampler_args", "--fewshot_sampler_args", nargs="+", default=[], metavar="KEY=VALUE", help="selector options"
    )
    parser.add_argument("--seed", type=int, default=1234, help="the few-shot seed (default: lm-eval's, 1234)")
    parser.add_argument("--include_path", metavar="DIR", help="a folder of your own tasks")
    scorer = parser.add_argument_group("the LM that scores for epr and ceil, as lm-eval takes it")
    scorer.add_argument("--model", default="hf")
    scorer.add_argument("--model_args", metavar="ARGS")
    scorer.add_argument("--device", help="default: the best there is")


def selector_options(args: argparse.Namespace) -> dict[str, Any]:
    from lm_eval.utils import setup_logging

    from icl_selectors.harness.command_line import parse_options

    setup_logging()
    return parse_options(",".join(args.sampler_args))


def scorer(args: argparse.Namespace) -> "Scorer | None":
    if args.model_args is None and args.model == "hf":
        return None
    from icl_selectors.hardware import pick_device
    from icl_selectors.harness.scorer import LMScorer

    return LMScorer(args.model, args.model_args, str(pick_device(args.device or "auto")))
