"""Run every model with every selector on every task, then report. An interrupted study goes on where it stopped."""

import argparse

from icl_selectors.cli.study_flags import add_study_arguments, scheduler_of, study_of
from icl_selectors.harness.patching.logs import command_log
from icl_selectors.studies.spec import DEFAULT_SAMPLERS, Study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_study_arguments(parser, samplers=DEFAULT_SAMPLERS, shots="each task's own")


@command_log()
def run(args: argparse.Namespace) -> int:
    study, scheduler = study_of(args, Study), scheduler_of(args)

    # Only now, so that a slip in the study is reported at once.
    from icl_selectors.report.build import build_report
    from icl_selectors.report.output import publish
    from icl_selectors.studies.runner import run_study

    unsafe = args.confirm_run_unsafe_code
    if args.dry_run:
        from icl_selectors.studies.dry_run import plan_study

        return int(not plan_study(study, args.output_path, confirm_run_unsafe_code=unsafe).publish(args.output_path))
    state = run_study(study, args.output_path, confirm_run_unsafe_code=unsafe, scheduler=scheduler)
    if any(cell.status == "done" for cell in state.cells):
        publish(build_report([args.output_path]), args.output_path)
    return int(any(cell.status != "done" for cell in state.cells))
