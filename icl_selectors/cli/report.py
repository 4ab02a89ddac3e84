"""Summarise lm-eval results: tables with paired statistics, CSV files, table.tex and report.html."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="DIR", help="a study's folder, or any --output_path of lm_eval"
    )
    parser.add_argument("--output_path", type=Path, metavar="DIR", help="where to write (default: the first DIR)")
    add_report_options(parser)


def add_report_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what the report shows")
    group.add_argument("--baseline", metavar="SELECTOR", help="what the others are compared with (default: random)")
    group.add_argument("--metrics", metavar="M1,M2", help="the metrics to show, or 'all' (default: each task's first)")
    group.add_argument(
        "--average", action="store_true", default=None, help="add the mean over tasks, if all are scored as proportions"
    )


def output_folder(args: argparse.Namespace) -> Path:
    first = args.paths[0]
    return args.output_path or (first if first.is_dir() else first.parent)


def run(args: argparse.Namespace) -> None:
    from icl_selectors.core.pairs import split_list
    from icl_selectors.report.build import build_report
    from icl_selectors.report.output import publish

    metrics, folder = split_list(args.metrics or ""), output_folder(args)
    report = build_report(
        args.paths, baseline=args.baseline, metrics=metrics, average=bool(args.average), output=folder
    )
    publish(report, folder)
