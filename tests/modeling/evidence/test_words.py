import json
import unicodedata

import pytest
from hypothesis import given, strategies

from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.modeling.evidence import evidence_sources, words
from mcreason.modeling.evidence.words import terms

HINDI = ["उल्लू पेड़ पर सोता है।", "किसान खेत में काम करता है।", "लड़की किताब पढ़ती है।"]


def matches(query, sentences, version=words.WORDS_VERSION):
    return [each for each in sentences if set(terms(query, version)) & set(terms(each, version))]


@pytest.mark.parametrize(
    ("sentences", "about_the_first", "unrelated"),
    [
        (HINDI, "उल्लू कहाँ", "बिल्ली दूध पीती"),
        (["பூனை பால் குடிக்கிறது.", "மீன் கடலில் நீந்துகிறது."], "பூனை எங்கே", "பறவை மரம்"),
        (["猫头鹰在树上睡觉。", "鱼在海里游泳。"], "猫头鹰在哪里？", "汽车在路上"),
        (["鱼在海里游泳。", "猫头鹰在树上睡觉。"], "鱼", "狗"),
        (["フクロウは木の上で眠ります。", "魚は海で泳ぐ。"], "ﾌｸﾛｳはどこ", "電車が走る"),
        (["นกฮูกนอนบนต้นไม้", "ปลาว่ายในทะเล"], "นกฮูก", "รถไฟ"),
        (["새는 나무에서 잔다.", "물고기는 바다를 헤엄친다."], "새가 어디", "자동차"),
        (["البُومَةُ تَنَامُ", "السمك يسبح"], "البومة", "سيارة"),
        (["Ёж спит.", "Рыба плывёт."], "е\u0301ж", "сова"),
        (["DNA是遗传物质。", "鱼在海里游泳。"], "What is DNA?", "RNA"),
    ],
)
def test_a_query_matches_by_its_words_in_any_script(sentences, about_the_first, unrelated):
    assert matches(about_the_first, sentences) == sentences[:1]
    assert matches(unrelated, sentences) == []


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("café", unicodedata.normalize("NFD", "CAFÉ")),
        ("fishes", "ﬁsh\u00ades"),
        ("Straße", "STRASSE"),
        ("istanbul", "İstanbul"),
        ("H2O", "H₂O"),
    ],
)
def test_spellings_of_one_word_match(one, other):
    assert terms(one) == terms(other) != []


@given(strategies.text(strategies.characters(max_codepoint=127)))
def test_the_quick_way_for_ascii_finds_the_same_words(text):
    assert terms(text) == terms(f"{text} —")


def test_the_first_version_is_as_it_was():
    assert terms("उल्लू 猫头鹰在 ﬁshes cafés", 1) == ["उल", "ल", "猫头鹰在", "ﬁshes", "café"]
    assert matches("बिल्ली दूध पीती", HINDI, version=1) == HINDI


def test_a_stored_threshold_keeps_the_words_that_it_was_trained_with(tmp_path):
    question = Question("1", "", "猫头鹰在哪里睡觉？", ("树上", "海里"), evidence=("猫头鹰在树上睡觉。",))

    def kept():
        return evidence_sources.open_sources(tmp_path, ["given"], Group())["given"]([question])[0].shared

    evidence_sources.save_threshold(tmp_path, 0.1, words.WORDS_VERSION)
    assert kept() == list(question.evidence)
    (tmp_path / "relevance.json").write_text(json.dumps({"format_version": 2, "min_relevance": 0.1}))
    assert kept() == []
