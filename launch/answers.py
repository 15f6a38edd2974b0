"""The arguments of the commands that answer a file's questions."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mcreason.common.errors import UserError
from mcreason.data.formats.pipes import STANDARD_INPUT, is_pipe
from mcreason.inference.prompts import SCORINGS, SHOTS, make_prompting
from mcreason.launch.flags import FILE_HELP, MODEL_HELP, add_processes, count, open_file

if TYPE_CHECKING:
    from mcreason.data.sources import Source
    from mcreason.inference.job import AnswerJob
    from mcreason.inference.lookup import LookupOptions
    from mcreason.inference.models import LoadOptions

PRECISIONS = ("auto", "fp32", "bf16", "fp16")
METHODS = ("bm25", "dense", "hybrid")


def add_models_and_file(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [MODEL ...] FILE [KEY=VALUE ...] [options]"
    parser.add_argument(
        "models",
        metavar="MODEL ... FILE",
        nargs="+",
        help=f"MODEL is {MODEL_HELP}. It may be an NLI classifier or a causal language model, which need no "
        f"training. Several are averaged. FILE is {FILE_HELP}, or - for standard input. "
        "KEY=VALUE says how to read it, as in data.labels=from1",
    )
    parser.set_defaults(words="models")
    add_processes(parser)
    add_abstaining_flags(parser)
    add_answering_flags(parser)


def add_abstaining_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--target-accuracy",
        type=share,
        metavar="P",
        help="such as 0.9: mark unsure answers as abstained, so that the others are right this often",
    )
    parser.add_argument(
        "--held-out", metavar="FILE", help="labelled questions that set the threshold, in place of the model's own"
    )


def share(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def add_model_flags(parser: ArgumentParser) -> None:
    """For a command that loads a MODEL's weights. `load_options` takes these."""
    parser.add_argument(
        "--precision", choices=PRECISIONS, default="auto", help="auto, the default, is 16 bits on a GPU and else fp32"
    )
    parser.add_argument(
        "--head", metavar="package.module:Class", help="allow this head from outside mcreason, whose code will run"
    )
    add_corpus_flags(parser)


def add_corpus_flags(parser: ArgumentParser) -> None:
    """`lookup_options` takes these."""
    group = parser.add_argument_group("to look evidence up in documents (by default, as the model was trained to)")
    group.add_argument(
        "--corpus", metavar="PATH", help="a document, a folder of them, or a name such as openbookqa:book"
    )
    group.add_argument("--retrieval", choices=METHODS, help="by words, embeddings (the default for English) or both")
    group.add_argument("--top-k", type=count, metavar="N", help="sentences for each option; 3 by default")
    group.add_argument("--encoder", metavar="NAME", help="the sentence encoder: a name on the Hub, or a folder")
    group.add_argument(
        "--min-similarity",
        type=float,
        metavar="COSINE",
        help="answer without the corpus if no sentence is this near; 0.45 for the default encoder, and else 0",
    )


def lookup_options(options: Namespace) -> "LookupOptions":
    from mcreason.inference.lookup import LookupOptions

    return LookupOptions(options.corpus, options.retrieval, options.top_k, options.encoder, options.min_similarity)


def add_answering_flags(parser: ArgumentParser) -> None:
    """For a command that also takes models with no training."""
    add_model_flags(parser)
    group = parser.add_argument_group("for a language model with no training")
    group.add_argument(
        "--scoring",
        choices=SCORINGS,
        help="by an option's log-likelihood per character (the default), in all, or by that of its letter",
    )
    group.add_argument("--chat", action="store_true", help="ask in the model's chat template")
    group.add_argument("--examples", metavar="FILE", help="labelled questions to show first; read as FILE is")
    group.add_argument("--shots", type=count, metavar="N", help=f"how many of the examples; {SHOTS} by default")


def load_options(options: Namespace) -> "LoadOptions":
    from mcreason.inference.models import LoadOptions

    prompting = None
    if "scoring" in options:
        examples = open_another(options.examples, options) if options.examples else None
        prompting = make_prompting(options.scoring, options.chat, examples, options.shots)
    held_out = open_another(options.held_out, options) if getattr(options, "held_out", None) else None
    target = getattr(options, "target_accuracy", None)
    return LoadOptions(options.precision, options.head, prompting, target, held_out, lookup_options(options))


def open_shared(options: Namespace) -> "Source":
    """FILE, for a command whose processes must each read all of it."""
    source = open_file(options)
    if is_pipe(source.name) and int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MCREASON_INPUT_SHARED" not in os.environ:
        raise UserError(f"several processes cannot share the pipe {options.file}. Save it, or use - with --processes.")
    return source


def open_another(name: str, options: Namespace) -> "Source":
    if name in STANDARD_INPUT:
        raise UserError("only FILE may come from standard input")
    return open_file(options, name=name)


def answer_job(models: Sequence[str], options: Namespace, labelled: bool) -> "AnswerJob":
    from mcreason.inference.job import AnswerJob

    return AnswerJob(models, open_shared(options), load_options(options), labelled=labelled)
