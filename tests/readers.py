"""Questions of every shape, and what the tests of readers do with them."""

from mcreason.common.question import Question
from mcreason.data.datasets import logic

QUESTIONS = [
    *logic.generate("dev", 2),
    Question("bare", "", "What is wet", ("rain", "sand"), 0),
    Question("five", "It is hot.", "Why?", ("sun", "a stove, and", "no", "if so then", "x"), 4, ("The sun is hot.",)),
    Question("no unit", ".", "and", ("or", ","), 1),
    Question(
        "own", "It rains.", "So?", ("wet", "dry", ""), 0, ("Rain falls.",), {}, (("Rain is wet.", "Yes"), (), ("a",))
    ),
    Question("own alone", "", "Which?", ("wet", "very dry"), 1, (), {}, ((), ("Sand is dry.",))),
    Question("options alone", "", "", ("wet", "very dry"), 1),
]


def batch_of(reader, questions=QUESTIONS):
    return reader.collate(list(map(reader.featurizer(), questions)))


def probabilities(reader, questions=QUESTIONS):
    return reader.eval().probabilities(list(map(reader.featurizer(), questions)))


def flat(rows):
    return [value for row in rows for value in row]


def losses_and_gradients(reader, questions=QUESTIONS):
    reader.zero_grad()
    losses = reader.train()(batch_of(reader, questions))
    losses.sum().backward()
    return losses.detach(), {name: each.grad for name, each in reader.named_parameters() if each.requires_grad}
