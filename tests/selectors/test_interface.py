"""The Python interface, and what a subclass may count on."""

import pickle
import textwrap

import pytest

from icl_selectors import BaseSelector, Example, FitContext, Options, Selection, SelectorError, make_selector
from icl_selectors.cache.code import code_digest
from icl_selectors.selection.options import EncoderOptions
from icl_selectors.selectors.random import RandomSelector
from icl_selectors.selectors.topk import T5Options

POOL = [Example(text, "x") for text in ("call mom", "call dad", "play jazz", "buy milk")]


def test_an_instance_keeps_its_seed_unless_another_is_given(requests_pool):
    def shots(selector):
        return selector.fit(requests_pool).select(["ring my sister"], k=8)

    assert shots(make_selector(RandomSelector(seed=7))) == shots(RandomSelector(seed=7)) != shots(RandomSelector())
    assert make_selector(RandomSelector(seed=7), seed=0).seed == make_selector("random").seed == 0


@pytest.mark.parametrize("never", ["call mom", ["call mom"], Example("call mom"), {"Call  mom"}])
def test_never_takes_one_input_or_several(never):
    (shots,) = make_selector("bm25").fit(POOL).select(["call"], k=4, never=[never])
    assert sorted(shots.ids) == [1, 2, 3]


@pytest.mark.parametrize("never", [[["call mom"]], [[], [], []], [], "ab"])
def test_never_must_cover_every_query(never):
    with pytest.raises(SelectorError, match="for each of the 2 queries"):
        make_selector("bm25").fit(POOL).select(["call", "mom"], k=4, never=never)


class Untidy(BaseSelector):
    def _learn(self):
        self.blocks = self.stages = self.release = self.learn = self.attach = self.checkpoint = self._pipeline = [2, 1]

    def _rank(self, queries, k, banned):
        return [Selection(self.blocks, [1, 0]) for _ in queries]


def test_a_subclass_may_use_any_undocumented_name():
    fitted = pickle.loads(pickle.dumps(Untidy(fixed=1, seed=3).fit(POOL)))
    assert 2 in fitted.select(["call"], k=3)[0].ids


def test_a_pickle_of_a_later_format_is_refused():
    (selector := make_selector("bm25"))._pickle_format += 1
    with pytest.raises(SelectorError, match="Upgrade"):
        pickle.loads(pickle.dumps(selector))


def test_a_notebook_variable_named_like_an_attribute_is_no_part_of_the_key():
    cell = """
        class Mine(BaseSelector):
            def _learn(self): self.sizes = [SIGN * len(text) for text in self.pool.inputs]
    """
    exec(textwrap.dedent(cell), notebook := {"__name__": "notebook", "BaseSelector": BaseSelector, "SIGN": 1})
    before = code_digest(notebook["Mine"])
    notebook.update(inputs=[1, 2], pool=object())
    assert code_digest(notebook["Mine"]) == before
    notebook.update(SIGN=-1)
    assert code_digest(notebook["Mine"]) != before


def test_an_option_keeps_its_traits_under_another_default():
    assert T5Options.traits("encoder") == EncoderOptions.traits("encoder") != Options.traits("unheard_of")
    assert T5Options.is_harmless("encoder", "any/name") and not Options.is_harmless("pool", "theirs.yaml:train")


def test_the_methods_and_modules_of_release_2_still_serve_a_program():
    from icl_selectors.selectors.stages import Banned

    from icl_selectors import selectors
    from icl_selectors.selectors.base import MAX_SHOTS, check_shots

    first = make_selector("random").fit(POOL)
    second = first.unfitted_copy().configure(7, {"pool_size": 3}).attach(POOL).learn()
    queries = [selectors.query.Query("call"), selectors.query.Query("play")]
    (block,) = second.blocks(len(queries))
    expected = make_selector("random", seed=7, pool_size=3).fit(POOL).select(queries, 2)
    assert second.select_block(queries[block], 2) == expected
    assert (first.recorded_options()["pool_size"], second.recorded_options()["pool_size"]) == (None, 3)
    second.warn_of_idle({"pool_size": "of a reason"})
    second.release()
    assert "of a reason" in second.facts["warnings"][0] and Banned and check_shots(MAX_SHOTS) is None


@pytest.mark.parametrize(("options", "is_advised"), [({}, True), ({"draw": "stream"}, False)])
def test_a_slow_balanced_draw_names_the_quick_one(options, is_advised, monkeypatch, warnings_logged):
    monkeypatch.setattr("icl_selectors.selectors.random._SLOW_PAIRS", 10)
    pool = [Example(f"row {row}", "ab"[row % 2]) for row in range(12)]
    make_selector("random", balance=True, **options).fit(pool, FitContext(withheld=["a doc"]))
    assert any("draw=stream" in one for one in warnings_logged) == is_advised
