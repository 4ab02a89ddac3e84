"""A replay goes by the name of the selector that first chose its shots, wherever they were read from."""

from collections.abc import Sequence

from icl_selectors.report.runs import Run


def name_replays(same_task: Sequence[Run]) -> None:
    """Gives each replay the name and settings of an earlier run with its shots, or keeps it apart from one without."""
    named = [run for run in same_task if run.selected and not run.replayed_from]
    for replay in sorted((run for run in same_task if run.replayed_from), key=lambda run: run.date):
        kin = [(run, same_shots(run, replay)) for run in named if _could_share_shots(run, replay)]
        alike = [(run, same) for run, same in kin if _options(run) == _options(replay)]
        origins = [run for run, same in kin if same]
        origins += [run for run, same in alike if same is None and run.replayed_from == replay.replayed_from]
        if not origins and any(same is False for _, same in alike):  # as when a retriever was trained twice
            replay.options["shots"] = replay.replayed_from
        elif origin := next(iter(origins + [run for run, _ in alike]), None):
            replay.selector, replay.options = origin.selector, origin.options
            replay.changed_options = origin.changed_options
        named.append(replay)


def same_shots(one: Run, other: Run) -> bool | None:
    """On the docs that lost none to a model's context. None if there are none, or the seeds or shot counts differ."""
    if (one.shots, one.seeds[0]) != (other.shots, other.seeds[0]):
        return None
    first, second = (
        {(doc.id, doc.hash): doc.shots.rows for doc in run.logged_docs if doc.shots and not doc.shots.trimmed}
        for run in (one, other)
    )
    shared = first.keys() & second.keys()
    return all(first[doc] == second[doc] for doc in shared) if shared else None


def _could_share_shots(one: Run, other: Run) -> bool:
    return (one.method, one.options.get("max_tokens")) == (other.method, other.options.get("max_tokens"))


def _options(run: Run) -> dict[str, object]:
    """A replay loads no encoder, so it knows of no revision."""
    return {name: value for name, value in run.options.items() if name not in ("encoder_revision", "shots")}
