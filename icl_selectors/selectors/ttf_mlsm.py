"""The combination in the paper's Table 4."""

from icl_selectors.selectors.mlsm import MLSMOptions, MLSMSelector
from icl_selectors.selectors.ttf import FineTunedSelector, FineTuningOptions


class TTFMLSMOptions(FineTuningOptions, MLSMOptions):
    pass


class TTFMLSMSelector(FineTunedSelector[TTFMLSMOptions], MLSMSelector[TTFMLSMOptions]):
    """MLSM over the encoder that TTF trained. The two share that training."""

    name = "ttf-mlsm"
    options_type = TTFMLSMOptions
