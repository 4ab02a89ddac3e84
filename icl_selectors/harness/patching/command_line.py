"""The two flags on `lm_eval`."""

import argparse
import atexit
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from icl_selectors.core.backends import is_our_backend
from icl_selectors.core.garbage import rare_full_collections
from icl_selectors.core.pairs import parse_options
from icl_selectors.errors import SelectorError
from icl_selectors.harness.patching import compat

FLAGS = ("fewshot_sampler", "fewshot_sampler_args")


def add_flags(cli: Any) -> None:
    top, run = compat.parsers(cli)
    group = run.add_argument_group("few-shot selection (icl-selectors)")
    group.add_argument(
        "--fewshot_sampler",
        metavar="<name>",
        help="Choose each question's shots with this selector, such as mlsm (`icl-select list` shows them all), "
        "with your own as module:Class, with lm-eval's first_n or default, or for each task as FILE.yaml says.",
    )
    group.add_argument(
        "--fewshot_sampler_args",
        nargs="+",
        action="extend",
        metavar="<arg>",
        help="The selector's options, written like --model_args: order=descending,twins=keep",
    )
    top.epilog = (
        f"{top.epilog}\nfew-shot selection (icl-selectors):\n"
        "  lm-eval run --tasks gsm8k --fewshot_sampler mlsm --fewshot_sampler_args order=descending ..."
    )
    run.set_defaults(func=functools.partial(_execute, run.get_default("func")))


def _execute(stock_execute: Callable[[argparse.Namespace], None], args: argparse.Namespace) -> None:
    """Run the harness's own command, which knows nothing of our flags, around our `simple_evaluate`."""
    import lm_eval
    from lm_eval.config.evaluate_config import EvaluatorConfig

    typed = {flag: value for flag in FLAGS if (value := vars(args).pop(flag)) is not None}
    config = EvaluatorConfig.load_yaml_config(args.config) if args.config else {}
    filed = {flag: config.pop(flag) for flag in FLAGS if flag in config}
    flags = filed | typed
    ours = flags.get("fewshot_sampler") is not None or is_our_backend(args.model or config.get("model"))
    try:
        flags["fewshot_sampler_args"] = parse_options(flags.get("fewshot_sampler_args"))
        if flags.get("fewshot_sampler") is not None:
            from icl_selectors.selectors.checking import check_sampler

            # Now, before the harness takes its time over the task index.
            check_sampler(flags["fewshot_sampler"], flags["fewshot_sampler_args"])

        def simple_evaluate(**arguments: Any) -> Any:
            from lm_eval import evaluator

            return evaluator.simple_evaluate(**arguments, **flags)

        with (
            _starting_quickly(EvaluatorConfig) if ours else nullcontext(),
            compat.replaced(EvaluatorConfig, "load_yaml_config", staticmethod(lambda _path: config)),
            compat.replaced(lm_eval, "simple_evaluate", simple_evaluate),
        ):
            stock_execute(args)
    except SelectorError as error:
        sys.exit(f"error: {error}")


@contextmanager
def _starting_quickly(config_class: Any) -> Iterator[None]:
    """With the cached task index, and with fewer passes of the garbage collector over all that was imported."""
    from icl_selectors.harness.tasks.cached_index import cached_index

    atexit.register(gc.freeze)  # or Python makes several more on its way out
    quicker = cached_index()(config_class.process_tasks)
    with rare_full_collections(), compat.replaced(config_class, "process_tasks", quicker):
        yield
