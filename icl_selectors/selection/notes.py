"""What a run says, and keeps in its record, about its pool and its options."""

from collections.abc import Callable, Mapping

from icl_selectors.errors import log
from icl_selectors.selection.options import Traits
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.protocols import Configured, Facts


def joined(*parts: Facts) -> Facts:
    """Later facts win, and the warnings of all are kept."""
    warnings = list(dict.fromkeys(warning for part in parts for warning in part.get("warnings", ())))
    facts = {name: value for part in parts for name, value in part.items()}
    return facts | ({"warnings": warnings} if warnings else {})


def without_warnings(facts: Facts) -> Facts:
    return {name: value for name, value in facts.items() if name != "warnings"}


def warn_of_idle(selector: Configured, reasons: Mapping[str, str]) -> None:
    for name, reason in reasons.items():
        if name in selector.options.model_fields_set:
            selector.warn(f"the option {name} has no effect, because {reason}.")


def idle_by_traits(selector: Configured, reason: Callable[[Traits], str | None]) -> None:
    """`reason` says why an option with these traits has no effect here, if it has none."""
    options = selector.options
    warn_of_idle(selector, {name: why for name in options.given() if (why := reason(options.traits(name)))})


def report_merged(owner: str, pool: Pool) -> None:
    if pool.merged:
        message = f"{owner}: merged {pool.merged:,} pool rows into earlier ones that ask the same question."
        if pool.disagreeing:
            log.warning(f"{message} {pool.disagreeing:,} of them disagree with the first row's answer, which is shown.")
        else:
            log.info(f"{message} Their answers agree.")
