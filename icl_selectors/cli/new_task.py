"""`icl-select new-task`: an lm-eval task from the user's own files."""

import argparse
import shlex
import sys
from pathlib import Path

from icl_selectors.harness.patching.logs import command_log

_NAMING = (
    "A COLUMN is a name, a number from 1 (in a CSV file with no header, or JSON rows that are lists), or a path into "
    "nested values such as messages.0.content. Where a JSON file holds several lists, name one as FILE#KEY."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _NAMING
    parser.add_argument(
        "--train", type=Path, required=True, metavar="FILE", help="the pool of shots: CSV, TSV, JSON (Lines) or Parquet"
    )
    parser.add_argument("--test", type=Path, required=True, metavar="FILE", help="the rows to evaluate")
    parser.add_argument(
        "--input", action="append", required=True, metavar="COLUMN", help="what the model reads; repeat it for several"
    )
    parser.add_argument(
        "--output", required=True, metavar="COLUMN", help="the right answer, or a list of right answers"
    )
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column that the model does not see, for same=, other= or query=; repeat it for several",
    )
    parser.add_argument("--name", default="my_task", help="the name for --tasks (default: my_task)")
    parser.add_argument(
        "--folder", type=Path, default=Path("tasks"), metavar="DIR", help="where to write the task (default: tasks)"
    )
    parser.add_argument(
        "--type",
        choices=("auto", "multiple_choice", "generation"),
        default="auto",
        help="score each label, or let the model write (default: multiple_choice where a few outputs repeat)",
    )
    parser.add_argument("--instruction", default="", metavar="TEXT", help="a text to put above the shots")


@command_log()
def run(args: argparse.Namespace) -> None:
    from icl_selectors.tables.new_task import NewTask

    task = NewTask(args.name, args.train, args.test, args.input, args.output, args.type, args.instruction, args.keep)
    definition = task.write(args.folder.expanduser())
    for note in task.notes:
        print(f"note: {note}", file=sys.stderr)
    kind = f"multiple choice among {len(task.labels)} labels" if task.labels else "generation, scored by exact match"
    print(f"Wrote {definition}: {kind}, with {len(task.train):,} pool rows and {len(task.test):,} test rows. Run it:\n")
    print("lm_eval --model hf --model_args pretrained=openai-community/gpt2 \\")
    print(
        f"  --include_path {shlex.quote(str(definition.parent.resolve()))} --tasks {args.name} --fewshot_sampler bm25"
    )
