"""Encoders and decoders for tables: for counts, for columns of several kinds, and for missing cells."""

from .counts import NegativeBinomialDecoder, PoissonDecoder
from .missing import Fill, TableEncoder
from .mixed import MeanDecoder, MixedDecoder

__all__ = ["Fill", "MeanDecoder", "MixedDecoder", "NegativeBinomialDecoder", "PoissonDecoder", "TableEncoder"]
