"""What a finished contest found: its choice, and the words and the table that explain it."""

from collections.abc import Iterator

import numpy as np
from tabulate import tabulate

from icl_selectors.core.escaping import visible
from icl_selectors.core.plural import counted
from icl_selectors.core.statistics import Difference, score_interval
from icl_selectors.studies.tuning.candidates import pool_rows
from icl_selectors.studies.tuning.contest import Contest
from icl_selectors.studies.tuning.race import Entrant


class Findings:
    """`choice` is None where every candidate failed."""

    def __init__(self, contest: Contest) -> None:
        self.contest, self.race = contest, contest.race
        self.scored = [entrant for entrant in contest.candidates if entrant.docs]
        self.scored.sort(key=lambda entrant: (-entrant.docs, -entrant.score, entrant.price))
        self.sign = contest.scoring.sign if contest.scoring else 1
        scores = np.concatenate([[], *(one.ravel() for entrant in self.scored for one in entrant.rounds)])
        self.choice, self._all_zero = self.race.choice() if self.race.running else None, not scores.any()
        stock = [one for one in self.race.running if not one.selects and contest.candidates[one].shots]
        if self._all_zero and stock:  # that is no reason to drop the shots
            self.choice = stock[len(stock) // 2]
        self._scale = 100 if self.sign > 0 and ((scores >= 0) & (scores <= 1)).all() else 1

    def text(self) -> str:
        contest, metric = self.contest, self.contest.scoring.metric if self.contest.scoring else "no score"
        unit = ", in percent" if self._scale == 100 else ", where lower is better" if self.sign < 0 else ""
        title = f"{contest.label} on {contest.part.name}: {metric}{unit}"
        table = [self._table()] if self.scored else []
        return "\n\n".join([visible(title), visible(self._verdict()), *table, "\n".join(map(visible, self._notes()))])

    def _verdict(self) -> str:
        if self.choice is None:
            return "Nothing is chosen, since the candidates failed."
        chosen, leader = f"The choice is {self._name(self.choice)}.", self.race.leader()
        if self._all_zero:
            return f"Every candidate scored 0 on every row, so nothing shows that selection helps. {chosen}"
        if leader is not self.choice:
            chosen += f" It is level with the highest score, that of {self._name(leader)}, and cheaper."
        if not any(entrant.selects for entrant in self.scored):
            return f"{chosen} No selector ran, so this says nothing about selection."
        if not self.choice.selects:
            return f"Selection does not help here, as far as {counted(self.race.seen, 'row')} can show. {chosen}"
        if (stock := next((entrant for entrant in self.scored if not entrant.selects), None)) is None:
            return chosen
        gap = self.choice.minus(stock)
        helps = gap.interval[0] > 0 if gap.interval else gap.value > 0
        lead = (
            f"{self._gap(gap)} from {self._name(stock)}, the best without a selector, on {counted(stock.docs, 'row')}"
        )
        if helps:
            return f"Selection helps. {chosen} It differs by {lead}."
        return f"Selection may help, but its lead could be chance. {chosen} It differs by {lead}."

    def _table(self) -> str:
        rows = [["Selector", "Shots", "Rows", "Score", "From the choice", "Tokens a row", "Outcome"]]
        for entrant in self.scored:
            candidate, gap = self.contest.candidates[entrant], self._from_choice(entrant)
            score = f"{self.sign * self._scale * entrant.score:.{self._digits}f}"
            figures = [str(candidate.shots), str(entrant.docs), score, self._gap(gap) if gap else ""]
            rows.append([visible(candidate.title), *figures, f"{self._tokens(entrant):,.0f}", self._outcome(entrant)])
        alignment = ["left", *["right"] * 5, "left"]
        return str(tabulate(rows, (), "plain", disable_numparse=True, colalign=alignment))

    def _notes(self) -> Iterator[str]:
        contest, drawn, held = self.contest, self.contest.drawn, len(self.contest.part.rows)
        if spent := contest.tokens.total():
            yield (
                f"This took {spent:,} prompt tokens, {spent / self.full_grid_tokens():.0%} of what every candidate "
                f"would take on all {counted(held, 'held-out row')}."
            )
        if self.choice:
            yield "Compare by the differences, which are paired on the rows that both saw, with 95% intervals."
            yield "Choosing flatters a score, so publish that of the next run."
        if contest.scoring and not contest.scoring.is_mean:
            yield "This is a corpus metric: a score is its mean over the rounds, and intervals are jackknifed."
        if held < (asked := drawn.holdout.rows or 0):
            yield f"Only {held} rows of {asked} were held out: a pool spares at most half, copies included."
        short = [
            one
            for one in contest.candidates.values()
            if one.shots > pool_rows(drawn, contest.part, one.sampler, drawn.barred)
        ]
        if short:
            yield f"Too few rows were left for all the shots of {counted(len(short), 'candidate')}."
        yield from (f"Failed: {self._name(entrant)}: {error}" for entrant, error in contest.errors.items())

    def full_grid_tokens(self) -> float:
        return sum(self.contest.tokens[entrant] / entrant.docs * self.race.docs for entrant in self.scored)

    def records(self) -> Iterator[dict[str, object]]:
        """For candidates.csv: unrounded, and on lm-eval's scale."""
        contest = self.contest
        for entrant in dict.fromkeys([*self.scored, *contest.candidates]):
            candidate, gap = contest.candidates[entrant], self._from_choice(entrant)
            low, high = self._signed(score_interval(entrant.strata()) if entrant.docs else None)
            gap_low, gap_high = self._signed(gap.interval if gap else None)
            yield {
                "model": contest.label,
                "task": contest.part.name,
                "metric": contest.scoring and contest.scoring.metric,
                "selector": candidate.title,
                "shots": candidate.shots,
                "docs": entrant.docs,
                "score": self.sign * entrant.score if entrant.docs else None,
                "score_low": low,
                "score_high": high,
                "difference": gap and self.sign * gap.value,
                "difference_low": gap_low,
                "difference_high": gap_high,
                "prompt_tokens": contest.tokens[entrant],
                "outcome": self._outcome(entrant),
            }

    def _from_choice(self, entrant: Entrant) -> Difference | None:
        return entrant.minus(self.choice) if self.choice and entrant is not self.choice and entrant.docs else None

    def _outcome(self, entrant: Entrant) -> str:
        if entrant is self.choice:
            return "chosen"
        return entrant.fate or ("level" if self.race.is_level(entrant) else "behind")

    def _tokens(self, entrant: Entrant) -> float:
        return self.contest.tokens[entrant] / sum(scores.size for scores in entrant.rounds)

    def _name(self, entrant: Entrant) -> str:
        candidate = self.contest.candidates[entrant]
        return f"{candidate.title} with {counted(candidate.shots, 'shot')}" if candidate.shots else candidate.title

    def _gap(self, gap: Difference) -> str:
        def points(value: float) -> str:
            return f"{self._scale * value + 0:+.{self._digits}f}"

        low, high = self._signed(gap.interval)
        return points(self.sign * gap.value) + (
            "" if low is None or high is None else f" ({points(low)} to {points(high)})"
        )

    def _signed(self, interval: tuple[float, float] | None) -> list[float] | list[None]:
        return sorted(self.sign * bound for bound in interval) if interval else [None, None]

    @property
    def _digits(self) -> int:
        return 1 if self._scale == 100 else 3
