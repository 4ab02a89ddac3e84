"""A user's own selectors. `Sure` is the example of ee92212's docs/own-selectors.md, word for word."""

from pathlib import Path

from icl_selectors import BaseSelector, Options, Query, Selection, SelectorError


class SureOptions(Options):
    shortlist: int = 6


class Sure(BaseSelector[SureOptions]):
    uses_encoder = uses_scorer = True
    block_size = 2  # docs at a time, so that a run with a limit scores few others

    def _learn(self):
        self.vectors = self.encoder.encode(self.pool.inputs)[:, 0]

    def _rank(self, queries, k, banned):
        cosines = self.encoder.encode(queries)[:, 0] @ self.vectors.T
        return [self.rerank(*own) for own in zip(queries, cosines.argsort(descending=True).tolist(), banned)]  # noqa: B905

    def rerank(self, query, nearest, banned):
        rows = [row for row in nearest if row not in banned][: self.options.shortlist]
        scores = [max(self.loglikelihoods(self.choice_requests(query, [row]))) for row in rows]
        return Selection(rows, scores).at(sorted(range(len(rows)), key=lambda place: -scores[place]))


class ThoroughOptions(Options):
    noise: float = 0.1
    unused: int = 0


class Thorough(BaseSelector[ThoroughOptions]):
    """Uses every hook and helper of those docs, and puts what it saw into its facts."""

    uses_encoder = uses_scorer = True
    block_size = 3

    def identity(self):
        return [*super().identity(), Path("version.txt").read_text()]

    def _resolve(self):
        if len(self.pool.inputs) < 4:
            raise SelectorError("Thorough needs four rows.")

    def _idle_options(self):
        return {"unused": "nothing reads it"}

    def _learn(self):
        rows = self.learnable_rows()
        self.vectors = self.encoder.encode(self.pool.inputs, layers=(1, 2))
        requests = [self.row_request(rows[0], [row]) for row in rows[1:4]]
        example = self.pool.examples[rows[0]]
        self.facts["seen"] = {
            "version": Path("version.txt").read_text(),
            "seed": self.seed,
            "learnable": rows,
            "example": [example.input, example.output, example.choices],
            "outputs": [sum(bool(row.output) for row in part) for part in (self.pool.examples, self.pool.shots)],
            "shape": list(self.vectors.shape),
            "requests": requests,
            "scores": self.loglikelihoods(requests),
        }
        self.warn("this is only a sketch.")

    def _rank(self, queries, k, banned):
        cosines = self.encoder.encode(queries, layers=(1, 2)).flatten(1) @ self.vectors.flatten(1).T
        return [self.ranked(query, own, k, skip) for query, own, skip in zip(queries, cosines, banned, strict=True)]

    def ranked(self, query, cosines, k, banned):
        assert isinstance(query, Query) and isinstance(query, str)
        scores = cosines.numpy() + self.options.noise * self.generator(query).random(len(cosines))
        rows = [row for row in (-scores).argsort().tolist() if row not in banned][:k]
        prompt = self.prompt(query, rows[:1])
        assert prompt.startswith(self.preamble(query, rows[:1]))
        assert len(self.choice_requests(query, rows)) == len(query.choices or ())
        (shift,) = self.loglikelihoods([(prompt, f" {(query.choices or ['bell'])[0]}")])
        return Selection(rows, [float(scores[row]) + shift for row in rows])


class Shortest(BaseSelector):
    """One set for all queries. It leaves the banned rows for the base class to remove."""

    same_for_all, learns_from_outputs, cached = True, False, False

    def _rank(self, queries, k, banned):
        lengths = [len(text) for text in self.pool.inputs]
        rows = sorted(range(len(lengths)), key=lengths.__getitem__)
        return [Selection(rows, [-float(lengths[row]) for row in rows]) for _ in queries]


class Stepping:
    """The smallest interface."""

    def __init__(self, seed, step=1):
        self.first, self.step = seed % 5, step

    def fit(self, pool):
        self.rows = list(range(self.first, len(pool), self.step))

    def select(self, queries, k):
        return [Selection(self.rows[:k], [1.0] * len(self.rows[:k])) for _ in queries]
