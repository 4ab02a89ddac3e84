"""The name and the options under which saved shots are asked for."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from icl_selectors.examples import Example
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.options import Options
from icl_selectors.selection.replay import Replay
from icl_selectors.selection.saved_shots import SavedShots, read_saved_shots
from icl_selectors.selectors.front import Front


class ReplayOptions(Options):
    shots: str = Field(min_length=1, description="a run's results or samples file, its folder, or an export")


class ReplaySelector(Front[Replay]):
    """The shots of an earlier run or export. It loads no encoder."""

    name = "replay"
    options_type = ReplayOptions

    def read(self, task: str | None) -> SavedShots:
        return read_saved_shots(Path(self.options.shots).expanduser(), task)

    def _shot_source(self, rows: Sequence[Example], context: FitContext) -> Replay:
        return Replay.of(self, self.read(context.task), rows, context)
