"""Opens the selectors that release 0.2.0 pickled. Its files lay in `selectors/`, and a selector held its `stages`."""

import importlib
from types import ModuleType, SimpleNamespace
from typing import Any

from icl_selectors.selection.assembly import Assembly
from icl_selectors.selection.exclusions import Exclusions
from icl_selectors.selection.pipeline import Pipeline
from icl_selectors.selection.protocols import Banned, ShotSource
from icl_selectors.selection.replay import Replay

FORMAT = 2  # of a pickled selector. The first had no number.
_MOVED = ("context", "labels", "lessons", "options", "pool", "query", "saved_shots", "unseen")
_GONE = {"stages": "Stages", "balance": "Balance", "fixed": "FixedShots", "folds": "Folds", "rerank": "Rerank"}


def old_modules() -> dict[str, ModuleType]:
    """By their names in `selectors/`."""
    modules = {name: importlib.import_module(f"icl_selectors.selection.{name}") for name in _MOVED}
    for name, kind in _GONE.items():
        modules[name] = ModuleType(name)
        vars(modules[name]).update({kind: SimpleNamespace, "Banned": Banned})
    return modules


def upgraded(selector: Any) -> ShotSource | None:
    """Drops what format 1 held, and gives the source of a selector that was fitted. Nothing is learnt again."""
    fitted, stages = vars(selector).pop("_fitted"), vars(selector).pop("stages", None)
    selector.options = selector.options_type.parse(selector.name, selector.options.given())  # which adds the new ones
    if not fitted:
        return None
    if "replayed" in selector.facts and hasattr(selector, "saved"):
        return Replay(selector, selector.saved)
    reranker = stages._rerank and stages._rerank._model
    chooser = stages._fixed and stages._fixed._chooser._fitted_source().parts
    exclusions = Exclusions(selector.pool, selector.options, selector.context)
    return Pipeline(Assembly(selector, stages.fits, reranker, chooser), exclusions, learnt=True)
