"""API keys reach a job in its environment, and so stay out of its pickle and its script."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from icl_selectors.core.secrets import without_secrets
from icl_selectors.errors import SelectorError

if TYPE_CHECKING:
    from icl_selectors.studies.grid import Grid
    from icl_selectors.studies.spec import Model

VARIABLE = "ICL_SELECTORS_JOB_ARGUMENTS"
_SCORER = ""  # which is no model's label

Withheld = dict[str, dict[str, Any]]  # by label, those of a model's settings that hold a key


def withhold(grid: "Grid") -> tuple["Grid", Withheld]:
    withheld: Withheld = {}

    def bare(label: str, model: "Model") -> "Model":
        settings = model.model_dump(include={"model_args", "gen_kwargs"})
        if without_secrets(settings) != settings:
            withheld[label] = settings
        return model.model_copy(update=without_secrets(settings))

    return _changed(grid, bare), withheld


def take_from_environment() -> Withheld:
    return dict(json.loads(os.environ.pop(VARIABLE, "{}")))


def put_back(grid: "Grid", withheld: Withheld, *, expected: bool) -> "Grid":
    if expected and not withheld:
        raise SelectorError("The job did not get the command's environment, which has the API key. Set export=ALL.")
    return _changed(grid, lambda label, model: model.model_copy(update=withheld.get(label)))


def _changed(grid: "Grid", change: Callable[[str, "Model"], "Model"]) -> "Grid":
    models = {label: change(label, model) for label, model in grid.models.items()}
    return replace(grid, models=models, scorer=change(_SCORER, grid.scorer))
