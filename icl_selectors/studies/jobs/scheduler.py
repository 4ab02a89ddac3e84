"""What a study asks of the place where its jobs run."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple, Protocol

from icl_selectors.errors import SelectorError
from icl_selectors.studies.jobs.folder import Job

if TYPE_CHECKING:
    from icl_selectors.studies.grid import Grid
    from icl_selectors.studies.jobs.worker import Worker


class State(NamedTuple):
    word: str  # Slurm's, in lower case
    has_ended: bool = False
    reason: str = ""  # why it waits


class Scheduler(Protocol):
    selects_in_a_job: bool
    longest_pause: float  # seconds between two looks at its jobs

    def check(self, grid: "Grid") -> None:
        """Before any work."""

    def place(self, wanted: Mapping[str | None, list[str]], running: Sequence[Job]) -> list[Job]:
        """Jobs for as many of these models, each with its work, as may be submitted now."""

    def submit(self, workers: Sequence["Worker"]) -> list[str]:
        """Gives their ids."""


def require_submitit() -> None:
    if not find_spec("submitit"):
        raise SelectorError("--workers and --cluster need submitit. In your clone: pip install '.[cluster]'")
