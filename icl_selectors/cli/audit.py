"""Find the docs whose shots hold them in other words, and report the scores without those docs."""

import argparse

from icl_selectors.audit.pairs import ENCODER, THRESHOLD
from icl_selectors.cli import report
from icl_selectors.cli.common import check_writable
from icl_selectors.errors import SelectorError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    group = parser.add_argument_group("what counts as suspect")
    group.add_argument("--encoder", default=ENCODER, metavar="NAME", help=f"compares meanings (default: {ENCODER})")
    group.add_argument(
        "--threshold", type=float, metavar="X", help=f"the likeness from which a pair is alike (default: {THRESHOLD})"
    )
    group.add_argument("--ignore_answers", action="store_true", help="judge by the questions alone")
    group.add_argument("--device", default="auto", help="for the encoder (default: the best there is)")


def run(args: argparse.Namespace) -> None:
    from icl_selectors.audit.runs import audit_runs
    from icl_selectors.report.audit_file import AUDIT_FILE, write_audit

    if args.threshold is not None and not 0 < args.threshold <= 1:
        raise SelectorError(f"--threshold must be above 0 and at most 1, not {args.threshold:g}.")
    folder = report.output_folder(args)
    check_writable(folder)
    audit = audit_runs(args.paths, args.encoder, args.threshold, args.device, ignore_answers=args.ignore_answers)
    write_audit(folder / AUDIT_FILE, audit)
    report.run(args)
