"""Run every model with every selector on every task, then report. An interrupted study goes on where it stopped."""

import argparse
from pathlib import Path

from icl_selectors.cli.report import add_report_options
from icl_selectors.harness.patching.logs import command_log
from icl_selectors.studies.spec import DEFAULT_SAMPLERS

_SETTINGS = (
    *("models", "tasks", "samplers", "num_fewshot", "seeds", "limit", "scorer", "include_path", "backend"),
    *("model_args", "device", "batch_size", "apply_chat_template", "fewshot_as_multiturn"),
    *("system_instruction", "gen_kwargs", "baseline", "metrics", "average", "options"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "study",
        nargs="?",
        metavar="STUDY",
        help="a study file, or paper-table1, paper-table2, paper-table4, paper-table7, paper-table9 or "
        "paper-transfer; flags win over it",
    )
    parser.add_argument("--output_path", type=Path, required=True, metavar="DIR", help="where cells and the report go")

    grid = parser.add_argument_group("the grid")
    grid.add_argument("--models", metavar="A,B", help="model names or folders")
    grid.add_argument("--tasks", metavar="T1,T2", help="lm-eval tasks, groups or tags")
    grid.add_argument(
        "--samplers",
        metavar="S1,S2",
        help="selectors, as in 'random,mlsm(batch=8)' or 'my_module:MySelector'; 'default' and 'first_n' are "
        f"lm-eval's own (default: {DEFAULT_SAMPLERS})",
    )
    grid.add_argument(
        "--options",
        "--sampler_args",
        "--fewshot_sampler_args",
        metavar="K=V,...",
        help="options, such as encoder or pool, for every selector that has them and does not set them itself",
    )
    grid.add_argument("--num_fewshot", metavar="K1,K2", help="shot counts (default: each task's own)")
    grid.add_argument("--seeds", metavar="N1,N2", help="few-shot seeds (default: 1234)")
    grid.add_argument("--limit", metavar="N", help="score only each task's first N docs; below 1, that share of them")
    grid.add_argument(
        "--scorer", metavar="MODEL", help="the LM for selectors that ask one, such as EPR (default: the first)"
    )
    grid.add_argument("--include_path", metavar="DIR", help="a folder of more task files")

    models = parser.add_argument_group("for every model")
    models.add_argument("--backend", "--model", metavar="NAME", help="lm-eval's back end (default: hf-icl)")
    models.add_argument("--model_args", metavar="K=V,...", help="more arguments for the back end")
    models.add_argument("--device", help="for example cpu or cuda:0")
    models.add_argument("--batch_size", metavar="N|auto")
    models.add_argument("--apply_chat_template", action="store_true", default=None)
    models.add_argument(
        "--fewshot_as_multiturn", nargs="?", const="true", metavar="BOOL", help="a chat turn a shot (default: true)"
    )
    models.add_argument("--system_instruction", metavar="TEXT")
    models.add_argument("--gen_kwargs", metavar="K=V,...", help="settings for generation")

    add_report_options(parser)

    trust = parser.add_argument_group("running other people's code")
    trust.add_argument(
        "--trust_study", action="store_true", help="let the study file use trust_remote_code, base_url, task files, ..."
    )
    trust.add_argument("--confirm_run_unsafe_code", action="store_true", help="allow tasks that run a model's output")


@command_log()
def run(args: argparse.Namespace) -> int:
    from icl_selectors.studies.reading import read_study

    flags = {name: getattr(args, name) for name in _SETTINGS if getattr(args, name) is not None}
    study = read_study(args.study, flags, trusted=args.trust_study)

    # Only now, so that a slip in the study is reported at once.
    from icl_selectors.report.build import build_report
    from icl_selectors.report.output import publish
    from icl_selectors.studies.runner import run_study

    state = run_study(study, args.output_path, confirm_run_unsafe_code=args.confirm_run_unsafe_code)
    if any(cell.status == "done" for cell in state.cells):
        publish(build_report([args.output_path]), args.output_path)
    return int(any(cell.status != "done" for cell in state.cells))
