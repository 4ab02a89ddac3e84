"""`icl-select eval`: lm-eval's own command, patched here rather than by the import hook."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="those of `lm_eval run`")


def run(args: argparse.Namespace) -> None:
    from icl_selectors.harness.run.command import run_harness

    run_harness(args.arguments)
