"""`icl-select pick`: the shots for a query or a doc, on the terminal or as JSON Lines."""

import argparse
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from icl_selectors.cli import common
from icl_selectors.core.pairs import split_list
from icl_selectors.errors import SelectorError
from icl_selectors.harness.patching.logs import command_log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pool = parser.add_argument_group("the pool: a task, or your own file")
    pool.add_argument("--task", "--tasks", help=f"{common.TASK_HELP}; with --export, also groups, tags and lists")
    pool.add_argument("--train", type=Path, metavar="FILE", help="the pool of shots: CSV, TSV, JSON (Lines) or Parquet")
    pool.add_argument("--test", type=Path, metavar="FILE", help="rows to pick for, as the docs of --doc and --export")
    pool.add_argument("--input", action="append", metavar="COLUMN", help="what is compared; repeat it for several")
    pool.add_argument("--output", metavar="COLUMN", help="the right answer")
    parser.add_argument("--query", action="append", default=[], metavar="TEXT", help="a question; may be repeated")
    parser.add_argument(
        "--doc", action="append", type=int, default=[], metavar="N", help="a doc's number, from 0; may be repeated"
    )
    parser.add_argument(
        "--export",
        metavar="FILE",
        help="write JSON Lines (- is standard output); with no --query or --doc, of all docs",
    )
    common.add_size_arguments(parser)
    common.add_selector_arguments(parser, "mlsm")


@command_log()
@common.on_the_models_card
def run(args: argparse.Namespace) -> None:
    _check_pool(args)
    _check_questions(args)
    common.check_sizes(args)
    file = None if args.export in (None, "-") else _export_file(args)
    options = common.checked_options(args)
    from icl_selectors.analysis import picks

    records = _records(args, options)
    if args.export is None:
        print("\n\n".join(map(picks.as_text, records)))
        return
    lines = [json.dumps(record, default=str) + "\n" for record in records]  # ASCII, so safe on a terminal too
    if file is None:
        sys.stdout.writelines(lines)
    else:
        from icl_selectors.core.files import write_atomically

        write_atomically(file, "".join(lines).encode())
        print(f"Wrote the shots of {len(lines):,} {'query' if len(lines) == 1 else 'queries'} to {args.export}")


def _records(args: argparse.Namespace, options: dict[str, Any]) -> Iterable[dict[str, Any]]:
    from icl_selectors.analysis import picks, sources
    from icl_selectors.selection.exclusions import fields_named
    from icl_selectors.selectors.registry import make_selector

    if args.task:
        from icl_selectors.analysis import suite_picks

        if suite := suite_picks.suite_named(args.task, args.include_path):
            if args.doc or args.query:
                raise SelectorError(f"{args.task} names several tasks. For --doc or --query, name one of them.")
            asked = (args.sampler, options, common.scorer(args), args.num_fewshot, args.limit, None, args.seed)
            return suite_picks.pick_suite(*suite, suite_picks.RunSettings(*asked), common.DEFAULT_SHOTS)
        source = sources.task_source(
            args.task, args.include_path, args.sampler, options, args.seed, common.scorer(args)
        )
    else:
        given = make_selector(args.sampler, **options).options
        if of_tasks := [name for name in given.given() if given.traits(name).of_tasks]:
            raise SelectorError(
                f"The option {of_tasks[0]}= goes with --task. With your own files, --train is the pool: use --input "
                "for the text to compare."
            )
        fields = fields_named(given).values()
        source = sources.file_source(args.train, args.test, args.input, args.output, common.scorer(args), fields)
    docs = args.doc if args.doc or args.query else range(len(source.queries))[: args.limit]
    shots = args.num_fewshot or source.shots or common.DEFAULT_SHOTS
    return picks.pick(source, source.open(args.sampler, options, args.seed), docs, args.query, shots)


def _check_pool(args: argparse.Namespace) -> None:
    if bool(args.task) == bool(args.train):
        raise SelectorError("Name one pool: --task NAME, or --train FILE with --input COLUMN.")
    if args.task and (args.test or args.input or args.output):
        raise SelectorError("--test, --input and --output describe your own files. To write a file, use --export.")
    if args.train and not args.input:
        raise SelectorError("--train needs --input COLUMN: the column to compare with a query.")


def _check_questions(args: argparse.Namespace) -> None:
    if not (args.query or args.doc or args.export):
        raise SelectorError("Say what to pick for: --query TEXT, --doc N, or --export FILE for all docs.")
    if args.train and not args.test and (args.doc or not args.query):
        raise SelectorError("--train gives only the pool. Pass --query TEXT, or the docs as --test FILE.")
    if args.limit is not None and (args.query or args.doc):
        raise SelectorError("--limit goes with an --export of all docs, not with --query or --doc.")
    for query in args.query:
        if not query.strip() or query.encode(errors="ignore").decode() != query:
            raise SelectorError(f"--query {query!a:.80} is empty or is not UTF-8 text.")


def _export_file(args: argparse.Namespace) -> Path:
    from icl_selectors.tables import split_path

    file = Path(args.export).expanduser().resolve()
    common.check_writable(file.parent)
    if file.exists() and not file.is_file():
        raise SelectorError(f"--export {args.export!r} is not a file. Name a file, or - for standard output.")
    read = (args.train, args.test, args.task, *split_list(args.task or ""))
    if file in [split_path(Path(given))[0].resolve() for given in read if given]:
        raise SelectorError(f"--export {args.export} would overwrite a file that is being read. Choose another name.")
    return file
