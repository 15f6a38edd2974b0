"""Training the textual generator (CEGI 4.1.1): pretraining, tuning on the task, and out-of-fold generators."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from mcreason.common.errors import UserError
from mcreason.common.files import file_digest
from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.data.sources import corpus_file
from mcreason.modeling.evidence import evidence_sources
from mcreason.modeling.evidence.generation.generator import Generator, check_backbone
from mcreason.modeling.evidence.generation.sequences import Example, TokenizedExample
from mcreason.modeling.evidence.generator_config import DecodingConfig, GeneratorConfig
from mcreason.modeling.evidence.relevance import EvidenceSource, Sentences
from mcreason.training.config.evidence_config import TextualConfig
from mcreason.training.evidence.corpora import read_explanations, read_sentences
from mcreason.training.evidence.stages import Report, Stages, check_finished, check_generator, find_trained
from mcreason.training.evidence.tasks import token_perplexity
from mcreason.training.runs.names import MODEL

KEY = "evidence.textual"


def fold_of(question: Question, folds: int) -> int:
    """Questions on one passage share a fold, or the generator would have read their answers' neighbours."""
    return zlib.crc32((question.context or question.question).encode()) % folds


def judge_config(backbone: str, max_length: int) -> GeneratorConfig:
    """Check the judge, and load no weights. `max_length` is the generator's, whose tokens may be longer."""
    config = GeneratorConfig(backbone, dropout=0, max_length=2 * max_length, max_prompt_length=2)
    if check_backbone(config).model_type == "bert":
        raise UserError(f"{KEY}.judge must be a causal language model, and {backbone} is a BERT")
    check_generator(config, DecodingConfig())
    return config


def judged_perplexity(judge: GeneratorConfig, texts: Sequence[str], group: Group) -> float:
    """Return Table 2's perplexity: of each text alone, after the start token, with no prompt and no end token."""
    model = Generator.from_backbone(judge).to(group.device)
    encoded = filter(None, map(model.vocabulary.encode, texts))
    return token_perplexity(
        model, [TokenizedExample([model.vocabulary.start], ids[: judge.max_length]) for ids in encoded], group
    )


class TextualTraining:
    def __init__(self, config: TextualConfig, train: Iterable[Question], dev: Iterable[Question]) -> None:
        """Reads and checks all input, and loads no weights."""
        self.config, data = config, config.data
        self.digests: dict[str, str] = {}
        self.trained: Path | None = None
        if config.trained:
            if config.folds > 1:
                raise UserError(f"{KEY}.folds trains generators, so it cannot go with {KEY}.trained")
            self.trained, self.digests[f"{KEY}.trained"] = find_trained(config.trained, "textual")
            return
        check_generator(config.model, config.decoding)
        self.judge = judge_config(config.judge, config.model.max_length) if config.judge else None
        self.sentences: list[Example] = []
        if data.sentences:
            texts = read_sentences(self._file("sentences", data.sentences))
            self.sentences = [Example((), text) for text in islice(texts, data.sentences_limit)]
        self.train = self._examples(train, "explanations", data.explanations)
        self.dev = self._examples(dev, "dev_explanations", data.dev_explanations)[: data.dev_limit]
        if config.folds > 1 and len({fold_of(question, config.folds) for question, _ in self.train}) < 2:
            raise UserError(f"there are too few training passages for {KEY}.folds={config.folds}")

    def _file(self, key: str, name: str) -> Path:
        path = corpus_file(name)
        self.digests[f"{KEY}.data.{key}"] = file_digest(path)
        return path

    def _examples(self, questions: Iterable[Question], key: str, name: str | None) -> list[tuple[Question, Example]]:
        """The target is the right option, or else the explanation, and then a question without one is left out."""
        questions = list(questions)
        if name:
            explanations = read_explanations(self._file(key, name))
            targets = [explanations.get(question.id) for question in questions]
            if questions and not any(targets):
                raise UserError(f"{KEY}.data.{key}: no id in {name} is that of a question. Set it to null for none.")
        else:
            targets = [question.options[question.label or 0] for question in questions]
        return [
            (question, Example(evidence_sources.textual_prompt(question), target, question.options, question.label))
            for question, target in zip(questions, targets, strict=True)
            if target
        ]

    def run(self, stages: Stages) -> Path:
        """Returns the folder of the generator that writes for new questions."""
        if self.trained:
            return stages.run("textual", partial(stages.copy_model, trained=self.trained, finish=self._describe))
        start = self.config.model.backbone
        if self.sentences:
            start = str(stages.run("textual-pretrain", partial(self._pretrain, stages)))
        for fold in range(self.config.folds if self.config.folds > 1 else 0):
            stages.run(f"textual-fold-{fold + 1}", partial(self._tune, stages, start, fold))
        return stages.run("textual", partial(self._tune, stages, start, None))

    def out_of_fold(self, stages: Stages) -> EvidenceSource:
        """A source for the training questions, each written for by the generator that did not see it."""

        def write(questions: Sequence[Question]) -> list[Sentences]:
            found: dict[Question, Sentences] = {}
            for fold in range(self.config.folds):
                members = [question for question in questions if fold_of(question, self.config.folds) == fold]
                source = evidence_sources.open_source(stages.root / f"textual-fold-{fold + 1}" / MODEL, stages.cluster)
                found.update(zip(members, source(members), strict=True))
            return [found[question] for question in questions]

        return write

    def _build(self, start: str) -> Generator:
        generator = Generator.from_backbone(replace(self.config.model, backbone=start))
        generator.option_weight, generator.learn_prompt = self.config.option_weight, self.config.learn_prompt
        return generator

    def _describe(self, folder: Path) -> None:
        evidence_sources.describe(folder, self.config.decoding, None)

    def _pretrain(self, stages: Stages, folder: Path) -> Report:
        every = max(20, len(self.sentences) // self.config.data.dev_limit)
        train = [example for number, example in enumerate(self.sentences, 1) if number % every]
        examples = train, self.sentences[every - 1 :: every]
        build = partial(self._build, self.config.model.backbone)
        return stages.train_generator(folder, build, examples, self.config.pretrain, f"{KEY}.pretrain")

    def _tune(self, stages: Stages, start: str, unseen_fold: int | None, folder: Path) -> Report:
        if self.sentences:
            stages.cluster.on_main(partial(check_finished, Path(start)))
        train = [example for question, example in self.train if fold_of(question, self.config.folds) != unseen_fold]
        examples = train, [example for _, example in self.dev]
        report = stages.train_generator(
            folder, partial(self._build, start), examples, self.config.train, f"{KEY}.train", self._describe
        )
        return report | (self._measures(stages, folder / MODEL) if unseen_fold is None and self.dev else {})

    def _measures(self, stages: Stages, model: Path) -> Report:
        """Return the measures of the paper's Table 2."""
        from mcreason.training.metrics import Bleu, SelfBleu

        written = evidence_sources.open_source(model, stages.cluster)([question for question, _ in self.dev])
        texts = [" ".join(found.shared) for found in written]
        quality = Bleu().compute(predictions=texts, references=[example.target for _, example in self.dev])
        if self.judge:
            quality["generated_perplexity"] = judged_perplexity(self.judge, texts, stages.cluster)
        return quality | SelfBleu().compute(predictions=texts)
