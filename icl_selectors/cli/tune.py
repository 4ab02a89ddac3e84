"""Choose a selector and a shot count for a model on rows held out of the pool, and write them to best.yaml."""

import argparse
from functools import partial

from icl_selectors.cli.study_flags import add_study_arguments, scheduler_of, study_of
from icl_selectors.harness.patching.logs import command_log
from icl_selectors.studies.spec import TUNED_SAMPLERS, TuningStudy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--holdout",
        metavar="N",
        help="how many pool rows to score the candidates on, and at most half of them (default: --limit, or else "
        "400 and at most a quarter)",
    )
    add_study_arguments(parser, samplers=TUNED_SAMPLERS, shots="the task's own, half of it and twice it")


@command_log()
def run(args: argparse.Namespace) -> int:
    study, scheduler = study_of(args, TuningStudy), scheduler_of(args)

    # Only now, so that a slip in the study is reported at once.
    from icl_selectors.studies.runner import only_writer, run_grid
    from icl_selectors.studies.tuning import output
    from icl_selectors.studies.tuning.tuner import ROUNDS_FOLDER, Tuner

    tuner = Tuner(study, confirm_run_unsafe_code=args.confirm_run_unsafe_code)
    if args.dry_run:
        from icl_selectors.studies.tuning.dry_run import plan_tuning

        return int(not plan_tuning(tuner, args.output_path).publish(args.output_path))
    with only_writer(args.output_path / ROUNDS_FOLDER):
        output.withdraw(tuner, args.output_path)
        tuner.run(args.output_path, partial(run_grid, scheduler=scheduler))
        return int(not output.publish(tuner, args.output_path))
