import pytest

from mcreason.data.datasets.mending import mend_logiqa, mend_reclor


@pytest.mark.parametrize(
    ("damaged", "mended"),
    [
        ("Ttherefore it rains, and ttherefore we stay.", "Therefore it rains, and therefore we stay."),
        ("It grew 2. 1 times, to $0. 75.", "It grew 2.1 times, to $0.75."),
        ("20, 000 owls, 1, 350 cats and 1, 250, 000 mice", "20,000 owls, 1,350 cats and 1,250,000 mice"),
        ("In 2012, 640, 000 left; in 2013, 2, 500 did.", "In 2012, 640,000 left; in 2013, 2,500 did."),
        ("The owl' s nest isn' t the cat 's or the dog ' s.", "The owl's nest isn't the cat's or the dog's."),
        ("The U. S. A. was, i. e. , new. So it was.", "The U.S.A. was, i.e., new. So it was."),
        ("At 7: 45 p. m. or eight o' clock", "At 7:45 p.m. or eight o'clock"),
    ],
)
def test_reclor_damage_is_mended(damaged, mended):
    assert mend_reclor(damaged) == mended
    assert mend_reclor(mended) == mended


@pytest.mark.parametrize(
    "text",
    [
        "The scientists' hypothesis, the owls' seeds and the players' t-shirts and the girls' re-entry",
        "It closed in 1990. 25 people left.",
        "In 1990, 250 people left.",
        "On May 8, 300 people left, and more on June 3. 20 stayed.",
        "It was May 8, 1990.",
        "Boxes of 50, 100, 200 or 10, 20, 300 or 100, 200 and 400",
        "It cost 2.5. 30 were sold.",
        "They numbered 12. 3,000 more came.",
        "Take vitamin C. A doctor said so.",
    ],
)
def test_sound_reclor_text_is_left_alone(text):
    assert mend_reclor(text) == text


def test_logiqa_gets_its_spaces_back():
    damaged = 'Owls hunt.The rate is 2.5%.Mr.Li has a Ph.D. from the U.S.A."So".It is B.Then go.A cat came.'
    mended = 'Owls hunt. The rate is 2.5%. Mr. Li has a Ph.D. from the U.S.A."So". It is B. Then go. A cat came.'
    assert mend_logiqa(damaged) == mended
