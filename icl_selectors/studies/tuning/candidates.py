"""The ways of choosing shots that `tune` tries on one part of a suite."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from icl_selectors.core.record import STOCK, STOCK_SAMPLERS
from icl_selectors.harness.holdout.drawing import Drawn, Part
from icl_selectors.harness.holdout.pools import RowId
from icl_selectors.report.labels import ZERO_SHOT
from icl_selectors.studies.spec import SamplerSpec, TuningStudy

USUAL_SHOTS = 4  # for a task that names no count


@dataclass(frozen=True)
class Candidate:
    sampler: SamplerSpec
    shots: int

    @property
    def title(self) -> str:
        return self.sampler.title if self.shots else ZERO_SHOT

    @property
    def selects(self) -> bool:
        return self.sampler.name not in STOCK_SAMPLERS

    @property
    def price(self) -> tuple[int, ...]:
        """Training or asking an LM costs most. Then come the shots, then an encoder, then selecting at all."""
        has, given = self.sampler.option_names(), self.sampler.options
        learns = not {"scorer", "checkpoint"}.isdisjoint(has) and not given.get("checkpoint")
        encodes = "encoder" in has or bool(given.get("rerank"))
        return learns or bool(given.get("rationales")), self.shots, encodes, self.selects


def candidates_for(study: TuningStudy, samplers: Sequence[SamplerSpec], drawn: Drawn, part: Part) -> list[Candidate]:
    """Zero shots and the task's stock shots are always among them."""
    pools = [drawn.pools[task] for task in part.tasks]
    samplers = [sampler for sampler in samplers if not {drawn.holdout.suite, part.name} & set(sampler.skip)]
    if "samplers" not in study.model_fields_set and not all(one.has_labels for one in pools):
        need_labels = {sampler.title for sampler in study.samplers if sampler.options}
        samplers = [one for one in samplers if one.title not in need_labels and not one.options.get("balance")]
    has_own_rows = any(one.size(source, drawn.barred) for one in pools for source in one.sources.get(None, ()))
    if has_own_rows and not any(sampler.name in STOCK_SAMPLERS for sampler in samplers):
        in_order = all(one.task.fewshot_cfg.sampler == "first_n" for one in pools)
        samplers = [SamplerSpec(name="first_n" if in_order else STOCK), *samplers]
    usual = max(one.task.get_config("num_fewshot") or USUAL_SHOTS for one in pools)
    found = {(ZERO_SHOT, 0): Candidate(SamplerSpec(name=STOCK), 0)}
    for sampler, shots in product(samplers, study.num_fewshot or (math.ceil(usual / 2), usual, 2 * usual)):
        if not study.num_fewshot:
            shots = min(shots, pool_rows(drawn, part, sampler, drawn.evaluation_rows))
        if shots:
            found[sampler.title, shots] = Candidate(sampler, shots)
    return list(found.values())


def pool_rows(drawn: Drawn, part: Part, sampler: SamplerSpec, barred: set[RowId]) -> int:
    """How many rows it has to choose from, in the task that has most."""
    sizes = []
    for pools in map(drawn.pools.__getitem__, part.tasks):
        name = None if sampler.name in STOCK_SAMPLERS else sampler.options.get("pool") or pools.preset
        sizes.append(sum(pools.size(source, barred) for source in pools.sources.get(name and str(name), ())))
    return max(sizes)
