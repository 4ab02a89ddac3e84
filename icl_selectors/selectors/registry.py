"""Makes a selector from a name, a class or an instance."""

from typing import Any

from icl_selectors.core.record import STOCK_SAMPLERS
from icl_selectors.errors import SelectorError
from icl_selectors.selection import plugins
from icl_selectors.selectors.adapter import ProtocolAdapter
from icl_selectors.selectors.front import Front, Selector

Sampler = str | type | Selector  # a name or `module:Class`, a class, or an instance


def selector_names() -> list[str]:
    """The names of the installed selectors, other packages' included."""
    return sorted(plugins.installed())


def selector_class(sampler: Sampler) -> type:
    found = plugins.load(sampler) if isinstance(sampler, str) else sampler
    cls = found if isinstance(found, type) else type(found)
    if not issubclass(cls, Selector) or (isinstance(sampler, str) and cls is not found):
        raise SelectorError(
            f"{sampler!r:.80} is not a selector. Subclass BaseSelector, or give a class fit and select."
        )
    if missing := sorted(getattr(cls, "__abstractmethods__", ())):
        raise SelectorError(f"The selector {cls.__name__} lacks the method {missing[0]}.")
    return cls


def make_selector(name: Sampler, /, *, seed: int | None = None, **options: object) -> Front[Any]:
    """An unfitted selector, from a name, `module:Class`, a class or an instance. This loads no model.

    An instance is copied, and left as it is. The seed is 0 unless you, or the instance, give another.
    """
    cls = selector_class(name)
    if isinstance(name, Front):
        return name._unfitted_copy(name.seed if seed is None else seed, name.options.given() | options)
    seed = 0 if seed is None else seed
    if issubclass(cls, Front):
        return cls(seed=seed, **options)
    return ProtocolAdapter(
        name if isinstance(name, str) else cls.__name__, cls if isinstance(name, str) else name, seed, options
    )


def stock_name(sampler: Sampler | None) -> str | None:
    """The name of one of lm-eval's own samplers, if that is what was asked for."""
    name = sampler.strip().lower() if isinstance(sampler, str) else None
    return name if name in STOCK_SAMPLERS and name not in plugins.installed() else None
