"""The page as a browser draws it: nothing clipped, overlapping or faint, and nothing that jumps or hides."""

from dataclasses import replace

import pytest

from mcreason.common.question import Question
from mcreason.data.datasets import logic
from mcreason.inference.explain import explain
from mcreason.inference.explain.explanation import Attention, Capsule
from mcreason.modeling.config import CEGIConfig, DaGATNConfig
from mcreason.modeling.evidence.retrieval.sentence import Retrieved

pytestmark = pytest.mark.slow

# 305 px is what a scroll bar leaves of 320, and at 960 a question first has two columns.
WIDTHS = 305, 320, 360, 375, 390, 960, 1920
PAPER = 700  # px between the margins of A4
GRAPHS = DaGATNConfig(steps=2, option_edges=True)
WORD = "Donaudampfschifffahrtsgesellschaft" * 3
PLAIN = Question(
    "plain",
    "If the door is open, the lamp is hot; but the pump is dry because the road is wet.",
    "What follows?",
    ("The lamp is hot.", "It is cold, unless it is open, so it is wet, but dry, if hot.", "The pump is wet."),
    label=0,
)
MANY = Question("many", "It is so.", "Which?", tuple(map(str, range(64))), 63, ("It is so.",))
LONG_WORDS = Question(WORD, f"{WORD}, because {WORD}{'!' * 90} so.", WORD, (WORD, f"x {WORD}"), 1, (WORD, "It is."))
ARABIC = Question(
    "سؤال-١",
    "إذا كان الباب مفتوحا، فالمصباح ساخن. " * 3,
    "ماذا يتبع؟",
    ("المصباح ساخن.", "המנורה קרה, 36%."),
    0,
    ("הדלת פתוחה.",),
)
CHINESE = Question(
    "第一题",
    "如果门开着，灯就热。門が開いている。문이 열려 있다。" * 3,
    "由此可知什么？",
    ("灯是热的。" * 6, "灯是冷的。"),
    1,
    ("门开着。",),
)
FILES = f"{WORD}/{WORD}.pdf", "دليل الطالب.pdf", "<img src=x.png> 教科书.docx"
CITED = replace(PLAIN, option_evidence=tuple((Retrieved("The lamp is hot.").at(file, 1234),) for file in FILES))


def in_full(page):
    """The page with its widest figures and thickest arrows: every share is 100%, and evidence flips the answer."""

    def full(unit):
        attention = {graph: [Attention(1, 1, 1)] * len(steps) for graph, steps in unit.attention.items()}
        links = [dict.fromkeys(shares, 1) for shares in unit.option_attention]
        return replace(unit, pooled=1, even=1, attention=attention, option_attention=links)

    [found] = page.explanations
    first, second = [1, 0, 0], [0, 1, 0]
    options = [
        replace(
            option,
            units=option.units and list(map(full, option.units)),
            capsule=option.capsule
            and Capsule(1, {name: [share] * len(row) for name, row in option.capsule.couplings.items()}),
        )
        for option, share in zip(found.options, first, strict=True)
    ]
    evidence = [replace(piece, without=first if place else second) for place, piece in enumerate(found.evidence)]
    page.explanations[0] = replace(
        found, probabilities=first, options=options, evidence=evidence, without_evidence=second
    )
    return page


def answered(page, *rows):
    page.explanations[:] = [replace(each, probabilities=row) for each, row in zip(page.explanations, rows, strict=True)]
    return page


PAGES = {
    "step tabs": lambda bare, _: explain(bare(evidence=(), dagatn=DaGATNConfig(steps=3)), logic.generate("dev", 1)),
    "option graph": lambda bare, _: explain(bare(dagatn=GRAPHS), [PLAIN]),
    "convolution": lambda bare, _: explain(bare(dagatn=DaGATNConfig(graph="convolution")), [PLAIN]),
    "cut text": lambda _, informed: explain(informed(max_length=48), [replace(PLAIN, context=PLAIN.context * 30)]),
    "evidence for one option": lambda _, informed: explain(informed(), [PLAIN]),
    "file names": lambda bare, _: explain(bare("plain"), [CITED]),
    "routing": lambda _, informed: explain(informed("cegi", "nli-deberta-v2", entailment=True, gate=0.5), [PLAIN]),
    "many slots": lambda bare, _: explain(bare("cegi", evidence=(), cegi=CEGIConfig(slots=14)), [PLAIN]),
    "unlabelled": lambda bare, _: explain(bare("plain", evidence=()), [replace(PLAIN, label=None)] * 2),
    "many options in graphs": lambda bare, _: explain(bare(), [MANY]),
    "many options in routing": lambda bare, _: explain(bare("cegi"), [replace(MANY, context="", question="")]),
    "sorted": lambda bare, _: answered(explain(bare("plain", evidence=()), [PLAIN] * 2), [0.9, 0.1, 0], [0, 1, 0]),
    "empty filter": lambda bare, _: answered(explain(bare("plain"), [PLAIN]), [0.9, 0.06, 0.04]),
    "no question": lambda bare, _: explain(bare(), [], only="wrong"),
    "long words": lambda bare, _: replace(explain(bare(dagatn=GRAPHS, max_length=512), [LONG_WORDS]), title=WORD),
    "right to left and CJK": lambda bare, _: explain(bare(dagatn=GRAPHS, max_length=512), [ARABIC, CHINESE]),
    "100% in graphs": lambda _, informed: in_full(explain(informed(dagatn=GRAPHS), [PLAIN])),
    "100% in routing": lambda _, informed: in_full(explain(informed("cegi"), [PLAIN])),
}

# Opens all that folds, and checks the page as it comes and after each choice: of the first three tabs in a row,
# or of the filters and orders if there are no tabs.
IN_EVERY_STATE = """() => {
    document.querySelectorAll("details").forEach(each => each.open = true);
    const found = faults.layout();
    const choices = document.querySelector("main:has(input)") ?? document;
    for (const input of choices.querySelectorAll("label:nth-of-type(-n + 3) > input:not(:checked)")) {
        if (!input.checkVisibility()) continue;
        const before = document.querySelector(`[name="${input.name}"]:checked`);
        input.checked = true;
        found.push(...faults.layout());
        before.checked = true;
    }
    return [...new Set(found)];
}"""


@pytest.mark.parametrize("name", PAGES)
def test_nothing_is_clipped_overlapping_or_faint(untrained, informed, visit, name):
    tab, found = visit(PAGES[name](untrained, informed).html), {}
    for width in WIDTHS:
        tab.set_viewport_size({"width": width, "height": 800})
        found[width] = tab.evaluate(IN_EVERY_STATE)
    for scheme in "light", "dark":
        tab.emulate_media(color_scheme=scheme)
        found[scheme] = tab.evaluate("faults.contrast()")
    tab.emulate_media(media="print")
    tab.set_viewport_size({"width": PAPER, "height": 800})
    found["print"] = tab.evaluate("[...faults.layout(), ...faults.contrast()]")
    assert {where: faults for where, faults in found.items() if faults} == {}


def test_a_file_name_is_shown_whole_and_as_text(untrained, visit):
    tab = visit(PAGES["file names"](untrained, None).html)
    assert tab.locator(".place").all_inner_texts() == [f"From {file}, page 1234" for file in FILES]


@pytest.mark.parametrize(
    "html, wanted",
    [
        ("<p>36% of it<svg><circle cx=20 cy=20 r=15 /><text x=15 y=25 fill=white>1</text></svg>", set()),
        ("<p style='width: 2000px'>36%", {"sideways"}),
        ("<p style='width: 20px; overflow: hidden'>36%", {"clipped"}),
        ("<p style='width: 20px; border: 1px solid'>36%", {"clipped"}),
        ("<p style='margin-left: -20px'>36%", {"clipped"}),
        ("<p style='width: 20px; overflow-wrap: anywhere'>36%", {"broken"}),
        ("<p>36%<span style='margin-left: -9px'>✓</span>", {"overlap"}),
        (
            "<p>36%<svg style='position: absolute; left: 9px'><path d='M5 0v20' stroke=red stroke-width=2 /></svg>",
            {"overlap"},
        ),
        ("<p>36%<p style='margin-top: -25px; height: 20px; background: red'>", {"overlap"}),
        ("<p style='color: #777'>36%", {"faint"}),
        ("<p style='opacity: .4'>36%", {"faint"}),
        ("<div style='background: #000c'><p>36%", {"faint"}),
        ("<style>p::before { content: '1'; color: #aaa }</style><p>36%", {"faint"}),
        ("<svg><circle cx=20 cy=20 r=15 /><text x=15 y=25>1</text></svg>", {"faint"}),
    ],
)
def test_the_checks_find_each_kind_of_fault(visit, html, wanted):
    found = visit(f"<!doctype html><meta charset=utf-8>{html}").evaluate("[...faults.layout(), ...faults.contrast()]")
    assert {fault.split(":")[0] for fault in found} == wanted


@pytest.mark.parametrize("width, height", [(1920, 1080), (375, 667)])
def test_the_page_stays_still_when_its_last_graphs_get_shorter(untrained, visit, width, height):
    short = replace(PLAIN, context="")
    tab = visit(explain(untrained(evidence=(), dagatn=GRAPHS), [PLAIN, PLAIN, short]).html)
    tab.set_viewport_size({"width": width, "height": height})
    tab.click("#q3-1")
    tab.evaluate("scrollBy(0, document.querySelector('#q3 .tabs').getBoundingClientRect().top - 80)")
    place = tab.evaluate("scrollY")
    for chosen in "q3-2", "q3-2-0", "q3-0", "q3-1":
        box = tab.locator(f"#{chosen}").bounding_box()
        tab.mouse.click(box["x"] + 5, box["y"] + 5)
        assert tab.is_checked(f"#{chosen}") and tab.evaluate("scrollY") == place > 0


@pytest.mark.parametrize("width, height", [(1920, 1080), (600, 400), (320, 568)])
def test_the_focus_is_always_seen(untrained, visit, width, height):
    tab = visit(explain(untrained(evidence=(), dagatn=GRAPHS), [replace(PLAIN, context=""), PLAIN] * 2).html)
    tab.set_viewport_size({"width": width, "height": height})
    tab.evaluate(
        """() => window.stops = [...document.querySelectorAll("summary, :checked")].filter(e => e.checkVisibility())"""
    )
    is_seen = """place => {
        const box = stops[place].getBoundingClientRect(), x = box.left + box.width / 2;
        return stops[place] === document.activeElement
            && [box.top + 1, box.bottom - 1].every(y => stops[place].contains(document.elementFromPoint(x, y)));
    }"""
    count = tab.evaluate("stops.length")
    assert count >= 10
    for place in range(count):
        tab.keyboard.press("Tab")
        assert tab.evaluate(is_seen, place)
    for place in reversed(range(count - 1)):
        # At its worst: the next stop is in the window, so a browser sees no need to scroll, but it is at the very top.
        tab.evaluate("place => scrollBy(0, stops[place].getBoundingClientRect().top - 5)", place)
        tab.keyboard.press("Shift+Tab")
        assert tab.evaluate(is_seen, place)
    tab.evaluate("scrollTo(0, 900)")
    if tab.locator("nav").bounding_box()["y"] == 0:  # the bar is stuck to the top, and using it must not scroll
        tab.focus("#only-all")
        assert tab.evaluate("scrollY") == 900
