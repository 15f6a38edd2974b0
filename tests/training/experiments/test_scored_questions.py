from mcreason.common.question import Question
from mcreason.training.experiments.scored_questions import number_passages


def asked(passage, question):
    return Question("id", passage, question, ("yes", "no"), 0)


def test_questions_on_one_passage_and_twins_are_resampled_together():
    questions = [asked(f"Passage {n // 2}.", f"Question {n}?") for n in range(24)]
    questions += [asked("", "Is it so?"), asked("", "is it so"), asked("", "Or not?")]
    assert number_passages(questions).tolist() == [n // 2 for n in range(24)] + [12, 12, 13]


def test_one_passage_that_most_questions_share_is_no_unit():
    questions = [asked("The one article." if n < 20 else f"Note {n}.", f"Question {n}?") for n in range(32)]
    assert number_passages(questions).tolist() == list(range(32))
