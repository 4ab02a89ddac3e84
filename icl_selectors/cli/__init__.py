"""`icl-select`. Each command is a module with `add_arguments` and `run`, and imports what is heavy only to run."""

import argparse
import importlib
import io
import os
import sys

from icl_selectors.errors import SelectorError

COMMANDS = {
    "eval": ("evaluate", "run lm_eval with the two flags, without the import hook"),
    "compare": ("compare", "compare models and selectors, and write a report"),
    "tune": ("tune", "choose a selector and a shot count for a model, without the test set"),
    "report": ("report", "write a report on a folder of lm-eval results"),
    "audit": ("audit", "find docs that their shots hold in other words, and score the rest"),
    "pick": ("pick", "show the shots for a query or a doc, or export a task's selections"),
    "fit": ("fit", "train a selector and save it to a folder"),
    "analyze": ("analyze", "the paper's analyses of a task, as figures and CSV"),
    "new-task": ("new_task", "write a task from your own files"),
    "list": ("listing", "show the selectors and their options"),
    "cache": ("cache", "show or prune the cache"),
}


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="icl-select", description="Choose few-shot examples for each question.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if argv[:1] == [name]:
            implementation = importlib.import_module(f"{__name__}.{module}")
            implementation.add_arguments(command)
    # The arguments of `eval` are lm-eval's to read.
    args = argparse.Namespace(arguments=argv[1:]) if argv[:1] == ["eval"] else parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a redirect on Windows cannot encode most scripts
    try:
        status = implementation.run(args) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail too
        return 141
    except SelectorError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. Finished work is cached.", file=sys.stderr)
        return 130
