"""What a study's command and its jobs tell each other. Each file has one writer, and none holds an API key."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from icl_selectors.errors import SelectorError
from icl_selectors.files import write_atomically
from icl_selectors.results.study_state import Cell

JOBS_FOLDER = "jobs"


class Job(BaseModel):
    """It is listed before it is submitted, so that a command which is killed in between forgets none."""

    cluster: Literal["local", "slurm"]
    slurm_clusters: str = ""  # those that it was sent to, if not the default one
    batch: str  # unique to one submission, and Slurm's name for it
    index: int = 0  # in its array; on this machine, which share of the cards and cores it has
    id: str = ""
    submitted: float = 0
    model: str | None  # a label, or None for the job that selects
    work: list[str]  # the folders of its cells, or the digest of the grid that it selects for

    @property
    def name(self) -> str:
        return f"{self.batch}-{self.index}"

    def describe(self) -> str:
        return f"{'job' if self.cluster == 'slurm' else 'worker'} {self.id or self.name} ({self.model or 'selecting'})"


class _Listed(BaseModel):
    format_version: Literal[1]  # of the list of jobs, and of their notes
    jobs: list[Job]


class State(NamedTuple):
    word: str  # Slurm's, in lower case
    has_ended: bool = False
    reason: str = ""  # why it waits


class Note(BaseModel):
    """How far a job is. Cells go by their folders."""

    host: str
    pid: int
    current: str | None = None
    done: list[str] = []
    errors: dict[str, str] = {}
    warnings: list[str] = []
    cancelled: bool = False
    idle_starts: int = 0  # how many in a row ran out of time with nothing finished
    selected: list[tuple[Cell, str | None]] = []  # all of a grid's cells, each with the fingerprint of its shots


class JobFolder:
    def __init__(self, study: Path) -> None:
        self.study = study.absolute()
        self.path = self.study / JOBS_FOLDER
        self.logs = self.path / "logs"  # submitit's own folder
        self._list = self.path / "running.json"

    def shots(self, fingerprint: str) -> Path:
        return self.path / "shots" / f"{fingerprint}.json"

    def lock(self, job: Job) -> Path:
        return self.path / "notes" / f"{job.name}.lock"

    def log(self, job: Job) -> Path:
        return self.logs / f"{job.id}_0_log.out"

    def jobs(self) -> list[Job]:
        """Those that were running when a command last looked."""
        try:
            return _Listed.model_validate_json(self._list.read_bytes()).jobs
        except (FileNotFoundError, NotADirectoryError):
            return []
        except (OSError, ValueError):
            cause = f"{self._list} is damaged, or has the format of a newer icl-selectors."
            raise SelectorError(f"{cause} Cancel the study's jobs, if any, and remove it.") from None

    def write_jobs(self, jobs: list[Job]) -> None:
        write_atomically(self._list, _Listed(format_version=1, jobs=jobs).model_dump_json(indent=2).encode())

    def note(self, job: Job) -> Note | None:
        """None until the job has started."""
        with suppress(FileNotFoundError):
            return Note.model_validate_json(self.lock(job).with_suffix(".json").read_bytes())
        return None

    def write_note(self, job: Job, note: Note) -> None:
        write_atomically(self.lock(job).with_suffix(".json"), note.model_dump_json().encode())
