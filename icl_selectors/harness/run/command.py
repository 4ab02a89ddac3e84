"""lm-eval's own command, in this process and without the import hook."""

import sys

from icl_selectors.harness.patching import compat, patches


def run_harness(arguments: list[str]) -> None:
    """`lm_eval run` with these arguments."""
    if {"-h", "--help"} & set(arguments) or not arguments:
        patches.apply_all(only=("lm_eval", compat.CLI_MODULE))  # help must not wait for the evaluator to import
    else:
        patches.apply_all()
    from lm_eval.__main__ import cli_evaluate

    with compat.replaced(sys, "argv", ["lm-eval", "run", *arguments[arguments[:1] == ["run"] :]]):
        cli_evaluate()
