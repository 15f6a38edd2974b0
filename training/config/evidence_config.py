"""The `evidence.*` settings. The generators' defaults are those of the CEGI paper's A.1."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from mcreason.common.settings import Count, Fraction, NonNegative
from mcreason.modeling.evidence.generator_config import DecodingConfig, FactsConfig, GeneratorConfig, RetrievalConfig
from mcreason.training.config.loop_config import LoopConfig


def _until_no_better(global_batch_size: int, lr: float) -> LoopConfig:
    return LoopConfig(global_batch_size, max_steps=100_000, lr=lr, warmup_ratio=0.002, eval_every=500, patience=5)


@dataclass
class TextualData:
    sentences: str | None = "omcs:train"
    """What to pretrain on: OMCS, a file with a sentence on each line, or triples. `null` turns pretraining off."""
    sentences_limit: Count | None = None
    """Use only the first N sentences."""
    explanations: str | None = None
    """Explanations of the training questions, such as `cos-e:train`, to write in place of the right option."""
    dev_explanations: str | None = None
    """The same for the dev questions."""
    dev_limit: Count = 1000
    """Dev questions, or held-out sentences, for early stopping and the measures."""


@dataclass
class TextualConfig:
    trained: str | None = None
    """The folder of a trained textual generator, to use in place of training one."""
    option_weight: NonNegative = 0.5
    """λ in Eq. 3, the weight of the option loss."""
    learn_prompt: bool = True
    """Eq. 1 covers passage and question as well as the target. BERT sees its whole prompt, and so ignores this."""
    folds: Annotated[int, Field(ge=1, le=20)] = 1
    """Above 1, a training question's evidence comes from one of this many more generators, which never saw it."""
    judge: str | None = None
    """A causal language model, under which the evidence for dev is scored for `generated_perplexity`."""
    model: GeneratorConfig = field(default_factory=GeneratorConfig)
    data: TextualData = field(default_factory=TextualData)
    pretrain: LoopConfig = field(default_factory=lambda: _until_no_better(32, 6.25e-5))
    train: LoopConfig = field(default_factory=lambda: _until_no_better(32, 6.25e-5))
    decoding: DecodingConfig = field(default_factory=DecodingConfig)


@dataclass
class FactualData:
    train: str = "conceptnet100k:train"
    """The triples to learn from."""
    dev: str = "conceptnet100k:dev1"
    """Triples labelled 1 (true) or 0, for early stopping."""
    test: str | None = None
    """Labelled triples for the measures; `dev` by default."""
    graph: str | None = None
    """The graph in which facts are looked up, such as `conceptnet5:train`; `train` by default."""
    train_limit: Count | None = None
    """Learn from only the first N triples."""
    dev_limit: Count | None = None
    """Use only the first N true triples of dev and of test."""


@dataclass
class FactualConfig:
    trained: str | None = None
    """The folder of a trained factual generator, to use with its graph in place of training one."""
    model: GeneratorConfig = field(default_factory=lambda: GeneratorConfig(max_length=15, max_prompt_length=15))
    data: FactualData = field(default_factory=FactualData)
    train: LoopConfig = field(default_factory=lambda: _until_no_better(64, 1e-5))
    scorer: LoopConfig = field(
        default_factory=lambda: LoopConfig(512, max_steps=1200, lr=0.02, eval_every=300, log_every=100)
    )
    decoding: DecodingConfig = field(default_factory=lambda: DecodingConfig(batch_size=128))
    filters: FactsConfig = field(default_factory=FactsConfig)


@dataclass
class RetrievedConfig(RetrievalConfig):
    corpus: str | None = None
    """Where sentences are looked up: a document, a folder of them, or a name such as `openbookqa:book`."""
    save_corpus: bool = False
    """Keep the corpus's sentences in the saved model, where anyone who gets the model can read them."""


@dataclass
class EvidenceConfig:
    sources: list[Literal["textual", "factual", "retrieved", "given"]] = field(default_factory=list)
    """Where evidence comes from, in the order in which it is read. `given` is the file's `evidence` column. `auto`
    takes those of `train.init_from`, and each whose column, corpus, graph or generator you give."""
    min_relevance: Fraction = 0.0
    """Leave out sentences, from any source, that are less relevant than this; 0 keeps all. Relevance is the share of a
    sentence's content words, after a first match, that the question has too. At 0.1 a single match is not enough."""
    shared: str | None = None
    """A folder for generators and evidence, in place of the run's own. Runs that would make the same make it once."""
    textual: TextualConfig = field(default_factory=TextualConfig)
    factual: FactualConfig = field(default_factory=FactualConfig)
    retrieved: RetrievedConfig = field(default_factory=RetrievedConfig)
