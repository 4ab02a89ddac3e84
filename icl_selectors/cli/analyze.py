"""`icl-select analyze`: the paper's analyses of a task, as figures and CSV."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from icl_selectors.cli import common
from icl_selectors.core.pairs import parse_options, parse_sampler, split_list
from icl_selectors.errors import SelectorError, unknown
from icl_selectors.harness.patching.logs import command_log

# In the order of running. Selecting comes first, so that the cache notes its cost as an evaluation would.
ANALYSES = ("similarity", "cka", "weights", "probe", "candidates")
NEED_AN_LM = ("probe", "candidates")
SAMPLERS = "random,bm25,bert,mlsm"
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
NAME_AN_LM = (
    "Name one with --model_args pretrained=EleutherAI/gpt-neo-125m; --sampler_args anchors=200 makes it cheaper."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", "--tasks", required=True, help=common.TASK_HELP)
    parser.add_argument("--output_path", required=True, type=Path, metavar="DIR", help="where to write PNG and CSV")
    parser.add_argument(
        "--only", metavar="A1,A2", help=f"of {', '.join(ANALYSES)}; the last two need an LM (default: all that can run)"
    )
    parser.add_argument(
        "--samplers",
        default=SAMPLERS,
        metavar="S1,S2",
        help=f"selectors to compare, such as 'bm25,epr(checkpoint=DIR)'; CKA uses trained ones (default: {SAMPLERS})",
    )
    parser.add_argument(
        "--text_encoder", default=TEXT_ENCODER, metavar="NAME", help=f"compares free text (default: {TEXT_ENCODER})"
    )
    common.add_size_arguments(parser)
    common.add_selector_arguments(parser, None)


@command_log()
@common.on_the_models_card
def run(args: argparse.Namespace) -> None:
    folder = args.output_path.expanduser().absolute()
    common.check_writable(folder)
    common.check_sizes(args)
    shared = parse_options(args.sampler_args)
    has_lm = bool(args.model_args or args.model != "hf" or shared.get("scorer"))
    analyses = _analyses(args.only, has_lm)
    compared = _compared(args.samplers, shared)
    mlsm, epr = _taken_by("mlsm", shared), _taken_by("epr", shared)
    epr.pop("checkpoint", None)  # the probe is of the LM's scores and the untrained encoder
    taken = {*mlsm, *epr, *(name for _, options in compared.values() for name in options)}
    if unused := sorted(shared.keys() - taken):
        raise SelectorError(f"No selector here has the option {unused[0]!r}: see --samplers, and `icl-select list`.")

    from icl_selectors.analysis.sources import task_source
    from icl_selectors.analysis.suite import Suite

    source = task_source(
        args.task, args.include_path, "random", _taken_by("random", shared), args.seed, common.scorer(args)
    )
    shots = args.num_fewshot or source.shots or common.DEFAULT_SHOTS
    suite = Suite(source, compared, mlsm, epr, args.text_encoder, args.seed, shots, args.limit)
    suite.check(analyses)
    written = set()
    for analysis in analyses:
        for result in getattr(suite, analysis)():
            print("Wrote", " and ".join(str(args.output_path / path.name) for path in result.write(folder)))
            written.add(result.name)
    if "cka" in analyses and "cka_retriever" not in written:
        print("For CKA against a trained retriever, add one to --samplers: ttf, epr, ceil or 'epr(checkpoint=DIR)'.")
    if args.only is None and not has_lm:
        print(f"The layer probe and the similarity of positives and negatives need an LM. {NAME_AN_LM}")


def _analyses(only: str | None, has_lm: bool) -> list[str]:
    if only is None:
        return [name for name in ANALYSES if has_lm or name not in NEED_AN_LM]
    wanted = [name.strip() for name in only.split(",")]
    for name in wanted:
        if name not in ANALYSES:
            raise unknown("analysis", name, ANALYSES)
        if name in NEED_AN_LM and not has_lm:
            raise SelectorError(f"The analysis {name} needs an LM. {NAME_AN_LM}")
    return [name for name in ANALYSES if name in wanted]


def _compared(samplers: str, shared: Mapping[str, Any]) -> dict[str, tuple[str, dict[str, Any]]]:
    """By label, each selector's name and options."""
    try:
        parsed = {label: parse_sampler(label) for label in split_list(samplers) or [samplers]}
    except ValueError as error:
        raise SelectorError(f"--samplers: {error}") from error
    if any({"query", "pool", "seed"} & own.keys() for _, own in parsed.values()):
        raise SelectorError("All selectors share one query, pool and seed: pass them in --sampler_args, or as --seed.")
    return {label: (name, _taken_by(name, shared, **own)) for label, (name, own) in parsed.items()}


def _taken_by(selector: str, shared: Mapping[str, Any], /, **own: Any) -> dict[str, Any]:
    """The shared options that this selector has, under its own. Checked, so that a slip costs no wait."""
    from icl_selectors.analysis.catalogue import options
    from icl_selectors.selectors.registry import make_selector

    known = {name for name, *_ in options(selector)}
    taken = {name: value for name, value in shared.items() if name in known} | own
    make_selector(selector, **taken)
    return taken
