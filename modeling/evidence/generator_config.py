"""The settings that are stored with a source of evidence: a generator's, and those of facts and of retrieval."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from mcreason.common.hub import split_revision
from mcreason.common.settings import BelowOne, Count, Fraction, Natural, NonNegative, Positive

FORMAT_VERSION = 3
"""Of a source's folder. Version 2 added the kind `retrieved`, the filter `use_options`, and the threshold's file.
Version 3 added the threshold's `words_version`, retrieval's method and encoder, and the record of its corpus."""
DESCRIPTION = "source.json"
MAX_BEAMS = 64


@dataclass
class GeneratorConfig:
    backbone: str = "openai-community/gpt2"
    """A GPT-2, a BERT or a decoder such as Llama, with safetensors weights: a Hub name, `NAME@REVISION` or a folder."""
    dropout: BelowOne = 0.1
    """Every dropout in the model."""
    max_length: Count = 40
    """The most tokens in a generated text, a target or an option, counting the end token."""
    max_prompt_length: Annotated[int, Field(ge=2)] = 256
    """The most tokens in a prompt, counting separators. A longer one loses its start."""


@dataclass
class DecodingConfig:
    strategy: Literal["greedy", "beam", "sample"] = "greedy"
    """How each token is chosen."""
    beams: Annotated[int, Field(ge=1, le=MAX_BEAMS)] = 5
    """For `beam`: the texts kept and returned for each prompt, 64 at most. They rank by total log-probability."""
    temperature: Positive = 1.0
    """For `sample`: below 1 it favours the likely tokens."""
    top_k: Natural = 40
    """For `sample`: draw from this many of the likeliest tokens; 0 for all."""
    seed: Natural = 0
    """For `sample`. A prompt's draws follow from the seed and the prompt alone."""
    batch_size: Count = 32
    """Prompts decoded at once."""


@dataclass(frozen=True)
class FactsConfig:
    common_words: Natural = 200
    """The paper's K: a subject made only of the K commonest English words, by wordfreq's table, is left out.
    200 removes "time", "work" and "life", and keeps "money" and "water"."""
    frequency_margin: NonNegative = 1.5
    """The paper's K^o, on the Zipf scale (the base-10 logarithm of uses per billion words): a subject's frequency must
    be below its object's plus this. At 1.5, an object may be about thirty times rarer than its subject."""
    max_objects: Count = 50
    """The paper's K^r: a relation that gives a subject more objects than this says little, and is left out.
    In ConceptNet-100K, 50 removes hubs such as what a person wants; 10 also loses many links to right answers."""
    max_facts: Count = 5
    """Sentences per question."""
    completions: Natural = 4
    """How many (subject, relation) pairs the generator completes per question. With 0 the graph is used alone."""
    use_options: bool = True
    """Choose facts by the options' words too, as the paper does. Such facts repeat the wrong options as readily as the
    right one, which can mislead a reader; without them, only passage and question count."""


@dataclass
class RetrievalConfig:
    method: Literal["bm25", "dense", "hybrid"] | None = None
    """How sentences are found: by their words, by their embeddings, or by both rankings fused. It is `dense` by
    default, but `bm25` if the corpus is not English and the encoder is the default one."""
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """For `dense` and `hybrid`: a sentence encoder's Hub name, `NAME@REVISION` or folder."""
    top_k: Annotated[int, Field(ge=1, le=50)] = 3
    """Sentences for each option, 50 at most."""
    pooled: bool = False
    """Give all options' sentences to the question as a whole, best first, so that every option reads the same."""
    min_similarity: Fraction = 0.0
    """For `dense` and `hybrid`: a question gets no sentences unless some option's nearest has this cosine."""

    @property
    def has_default_encoder(self) -> bool:
        return split_revision(self.encoder)[0] == RetrievalConfig.encoder
