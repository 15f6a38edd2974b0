import sys

import pytest

from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.question import Question
from mcreason.data import twins
from mcreason.data.seen import UNKNOWN, Seen


def question(number):
    return Question("", f"Story {number}.", "Why?", (f"For {number}", "No"), 0)


def test_the_digests_of_100_000_questions_take_under_5_mb(tmp_path):
    seen = Seen.of(map(question, range(100_000)))
    seen.write(path := tmp_path / "seen.json")
    assert path.stat().st_size < 5_000_000 and Seen.read(path) == seen
    assert question(99_999) in seen and question(100_000) not in seen


@pytest.mark.parametrize(
    "make",
    [
        question,
        lambda n: question(0),
        lambda n: Question("", "", "Which is true?", (f"Fact {n}", "None of these"), n % 2),
        lambda n: Question("", "", "Who?", (f"Name {n // 2}", f"Name {(n + 1) // 2}"), 0),
    ],
    ids=["different", "all the same", "generic stem", "chained options"],
)
def test_finding_twins_takes_steps_linear_in_the_file(make):
    def steps(count):
        taken = 0

        def trace(frame, event, argument):
            nonlocal taken
            taken += 1
            return trace

        questions, before = list(map(make, range(count))), sys.gettrace()
        sys.settrace(trace)
        try:
            twins.twin_groups(questions)
            twins.TwinIndex(questions).find_all(questions)
        finally:
            sys.settrace(before)
        return taken

    assert steps(1000) < 10.5 * steps(100)


def test_a_missing_damaged_or_newer_record(tmp_path):
    assert Seen.read(path := tmp_path / "seen.json") == UNKNOWN
    (UNKNOWN | Seen.of([question(1)])).write(path)
    assert question(1) in Seen.read(path) and not Seen.read(path).complete
    for rest in "", ', "digests": "AAAA"', ', "digests": 7', ', "digests": "?"':
        path.write_text(f'{{"format_version": 1, "complete": true{rest}}}')
        with pytest.raises(DamagedFile, match="seen.json is damaged"):
            Seen.read(path)
    path.write_text('{"format_version": 2}')
    with pytest.raises(UserError, match="Upgrade"):
        Seen.read(path)
