"""Nearest neighbours under an untrained encoder."""

from pydantic import Field

from icl_selectors.selection.options import ENCODER_HELP, EncoderOptions
from icl_selectors.selectors.dense import T5, DenseSelector


class BertSelector(DenseSelector[EncoderOptions]):
    """Cosine on the last layer of BERT, or of any other encoder."""

    name = "bert"


class T5Options(EncoderOptions):
    encoder: str = Field(T5, min_length=1, description=ENCODER_HELP)


class T5Selector(DenseSelector[T5Options]):
    """Cosine on the last layer of T5's encoder."""

    name = "t5"
    options_type = T5Options
