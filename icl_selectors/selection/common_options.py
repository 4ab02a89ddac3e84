"""What a run says about the options that all selectors share."""

from typing import TYPE_CHECKING, Any

from icl_selectors.core.pairs import parse_sampler
from icl_selectors.errors import SelectorError, log
from icl_selectors.selection.options import Options
from icl_selectors.selection.pool import Pool

if TYPE_CHECKING:
    from icl_selectors.selectors.base import BaseSelector


def check(options: Options) -> None:
    """Before any task is loaded."""
    if "fixed_by" in options.model_fields_set:
        fixing_selector(options, 0)


def fixing_selector(options: Options, seed: int) -> "BaseSelector[Any]":
    """The selector that `fixed_by=` names. It takes the main one's encoder unless it is given its own."""
    from icl_selectors.selectors.registry import make_selector

    try:
        name, own = parse_sampler(options.fixed_by)
    except ValueError as error:
        raise SelectorError(f"fixed_by: {error}.") from None
    selector = make_selector(name, seed=seed, **own)
    if selector.name != "random" and not selector.same_for_all:
        raise SelectorError(f"fixed_by={name} chooses for each doc. Use one that gives all docs one set, as kmeans.")
    shared = {"balance", "encoder", "prefix", "device", "dtype"} & selector.options_type.model_fields.keys()
    if "encoder" in own or getattr(options, "encoder", None) == "auto":
        shared -= {"encoder", "prefix"}
    inherited = {key: value for key, value in options.given().items() if key in shared}
    return selector.configure(seed, inherited | own | {"twins": "keep"})


def idle(selector: "BaseSelector[Any]") -> dict[str, str]:
    """Those that can have no effect on this pool, each with the reason."""
    options, pool, reasons = selector.options, selector.pool, {}
    if options.pool_size and options.pool_size > len(pool) and not options.rationales:
        reasons["pool_size"] = f"the pool has only {len(pool):,} distinct rows"
    if not options.fixed:
        reasons["fixed_by"] = "no shots are fixed; pass fixed=N"
    if not options.rerank:
        reasons["rerank_shortlist"] = "nothing is reranked; pass rerank=MODEL"
    if options.twins == "keep" and selector.context.holds_docs:
        reasons["twins"] = "the pool holds the evaluation docs, so no copy of a doc is ever shown"
    if len(selector.stages.fits) == 1:
        learns = selector._learns_in_this_run
        reasons["folds"] = "the pool is not the evaluation split" if learns else f"{selector.name} learns nothing here"
    return reasons


def idle_without_a_task() -> dict[str, str]:
    of_prompts = dict.fromkeys(("order", "max_tokens", "labels"), "select() gives a ranking, and writes no prompt")
    return of_prompts | dict.fromkeys(("query", "pool", "rationales"), "fit() is given its pool, and reads no task")


def report_merged(owner: str, pool: Pool) -> None:
    if pool.merged:
        message = f"{owner}: merged {pool.merged:,} pool rows into earlier ones that ask the same question."
        if pool.disagreeing:
            log.warning(f"{message} {pool.disagreeing:,} of them disagree with the first row's answer, which is shown.")
        else:
            log.info(f"{message} Their answers agree.")
