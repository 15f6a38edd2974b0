import re
from dataclasses import replace

import pytest
import torch

from mcreason.common.question import Question
from mcreason.data.datasets import logic
from mcreason.inference.explain import explain
from mcreason.modeling.config import CEGIConfig, DaGATNConfig
from support import command, json_lines, write_questions

pytestmark = pytest.mark.slow

MARKUP = "<script>document.title = 'ran'</script> \"'></svg></style></title><img src=x.png> &amp; {{ 7 * 7 }}"
HOSTILE = Question(MARKUP, f"If {MARKUP}, so <b>.", MARKUP, (MARKUP, "<i>"), 0, (MARKUP,))
LONG = Question(
    "long",
    " ".join(f"The door is open {'because' if n % 2 else 'unless'} the lamp is hot." for n in range(30)),
    "What follows?",
    ("The lamp is hot.", "The lamp is cold.", "The door is open."),
)
MANY = Question("many", "", "Which?", ("x" * 150, *map(str, range(63))), 63, ("It is so.",))
PLAIN = replace(next(logic.generate("dev")), evidence=("The barn is wet.", "So it is."))


def texts(tab, selector):
    return tab.locator(selector).all_text_contents()


def words(tab, selector):
    """What is seen of each, with single spaces."""
    return [" ".join(text.split()) for text in tab.locator(selector).all_inner_texts()]


def assert_fits(tab):
    for width in 320, 1280:
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("faults.layout()") == []


@pytest.fixture
def mixed(untrained):
    """A page on six of eight questions: right, wrong at 60%, unlabelled, wrong at 90%, right at 50%, wrong at 80%."""
    questions = [
        replace(PLAIN, id=str(number), label=label) for number, label in enumerate([0, 1, None, 1, 0, 2, 0, 0], 1)
    ]
    page = explain(untrained(evidence=()), questions, limit=6)
    for place, top in enumerate([0.99, 0.6, 0.95, 0.9, 0.5, 0.8]):
        page.explanations[place] = replace(page.explanations[place], probabilities=[top, *[(1 - top) / 3] * 3])
    return page


@pytest.mark.parametrize("name", ["job", "cegi_job"])
def test_a_trained_models_page(request, name, tmp_path, visit):
    job = request.getfixturevalue(name) | {"model.max_length": 512, "train.max_steps": 1}
    job.train()
    file = write_questions(tmp_path / "<img src=x.png>&amp;.jsonl", [HOSTILE, LONG])
    command("explain", job.folder, file, "--output", tmp_path / "explain.html")
    tab = visit((tmp_path / "explain.html").read_text())

    assert tab.title() == f"{file.name} · mcreason explain" and texts(tab, "h1") == [file.name]
    assert tab.locator("script, img, .text b, .text i").count() == 0
    assert texts(tab, "#q1 .id, #q1 .reading .text") == [MARKUP, HOSTILE.context, MARKUP, *HOSTILE.options]
    assert texts(tab, "#q2 .passage") == [LONG.context]
    assert "not a proof" in tab.inner_text("header")
    for number, row in enumerate(json_lines(command("predict", job.folder, file)), 1):
        shown = [float(text[:-1]) / 100 for text in texts(tab, f"#q{number} .probability")]
        assert shown == pytest.approx(row["probabilities"], abs=6e-4)
        assert texts(tab, f"#q{number} .options .predicted .letter") == ["ABC"[row["prediction"]]]
    assert texts(tab, "#q1 .options .right .letter") == ["A"] and not texts(tab, "#q2 .right")
    assert_fits(tab)
    if name == "job":
        assert tab.locator("#q2 .passage .unit").count() == 60
        assert tab.locator("#q2 .of-passage:visible").count() == 60
        assert texts(tab, "#q2 .joint.in-connective:visible") == ["unless", "because"] * 15
        assert tab.locator("#q2 .arrow").count() == 3 * 2 * 61
    else:
        made = json_lines(command("evidence", job.folder, file))[1]
        assert made["evidence"] and texts(tab, "#q2 .piece .text") == made["evidence"]
        assert texts(tab, "#q2 .source") == made["evidence_sources"]
        assert tab.locator("#q2 .coupling").count() == 3 * 3 * 8


@pytest.mark.parametrize(
    "head, settings, present, absent",
    [
        ("dagatn", {}, ".arrow", ".routing"),
        ("dagatn", {"dagatn": DaGATNConfig(graph="convolution")}, ".node line", ".arrow, .loop"),
        ("dagatn", {"dagatn": DaGATNConfig(option_edges=True), "layout": "shared"}, ".gives", ".routing"),
        ("cegi", {}, ".routing", ".graphs"),
        ("cegi", {"cegi": CEGIConfig(slots=16), "kind": "llama"}, ".routing", ".graphs"),
        ("cegi", {"cegi": CEGIConfig(capsule=False)}, ".piece", ".routing"),
        ("plain", {}, ".piece", ".graphs, .routing"),
    ],
)
def test_every_head_with_markup_cuts_and_64_options(untrained, visit, head, settings, present, absent):
    model = untrained(head, max_length=400, **settings)
    page = explain(model, [HOSTILE, replace(LONG, context=LONG.context * 2, evidence=("Lost.",)), MANY])
    tab = visit(replace(page, title="\udcff" + MARKUP).html)
    assert texts(tab, "h1") == ["\ufffd" + MARKUP] and texts(tab, "#q1 .piece .text") == [MARKUP]
    assert tab.locator("script, img").count() == tab.locator(absent).count() == 0 < tab.locator(present).count()
    assert texts(tab, "#q2 .passage del, #q2 .piece del") == [page.explanations[1].passage[-1].text, "Lost."]
    assert f"{page.explanations[1].cut['passage']} of the passage" in tab.inner_text("#q2 .cuts")
    assert texts(tab, "#q3 .options .right .letter") == ["BL"]
    assert_fits(tab)


def test_tabs_show_each_options_and_steps_own_numbers(informed, visit):
    page = explain(informed(dagatn=DaGATNConfig(steps=2, option_edges=True)), [PLAIN])
    tab, found = visit(page.html), page.explanations[0]

    def assert_shows(option, step):
        units = found.options[option].units
        assert texts(tab, ".box .text:visible") == [unit.text for unit in units]
        assert texts(tab, ".pooled:visible") == [f"{unit.pooled:.0%}" for unit in units]
        own = [number for number, unit in enumerate(units) if unit.segment == "option"]
        pairs = [(mine, other) for other, unit in enumerate(units) if unit.pool == "context" for mine in own]
        assert texts(tab, ".gives:visible") == [f"{units[a].option_attention[step][b]:.0%}" for a, b in pairs] != []
        assert texts(tab, ".gets:visible") == [f"{units[b].option_attention[step][a]:.0%}" for a, b in pairs]
        assert texts(tab, ".keeps:visible") == [f"{units[a].option_attention[step][a]:.0%}" for a in own]
        for graph in "connective", "punctuation":
            shares = [unit.attention[graph][step] for unit in units]
            linked = [each for each in shares if (each.previous, each.next) != (None, None)]
            for side in "previous", "own", "next":
                wanted = [f"{share:.0%}" for each in linked if (share := getattr(each, side)) is not None]
                assert wanted and texts(tab, f".in-{graph} .{side}:visible") == wanted

    assert_shows(found.prediction, step=1)
    other = (found.prediction + 1) % 4
    tab.click(f"#q1-{other}")
    assert_shows(other, step=1)
    tab.click(f"#q1-{other}-0")
    assert_shows(other, step=0)


def test_evidence_shows_its_own_numbers(untrained, visit):
    page = explain(untrained("cegi"), [PLAIN])
    found = page.explanations[0]
    first, second = found.evidence
    evidence = [replace(first, without=[0.1, 0.2, 0.6, 0.1]), replace(second, without=[0.05, 0.75, 0.1, 0.1])]
    page.explanations[0] = replace(found, probabilities=[0.2, 0.5, 0.2, 0.1], evidence=evidence)
    tab = visit(page.html)
    assert words(tab, ".change")[:2] == [
        "Without it, the answer changes from B to C B 50.0% → 20.0% (−30.0 points) C 20.0% → 60.0% (+40.0 points)",
        "Without it, the answer stays B B 50.0% → 75.0% (+25.0 points)",
    ]
    assert words(tab, ".tags") == ["given ★ strongest, for B", "given"]
    assert texts(tab, ".none .without span") == [f"{share:.1%}" for share in found.without_evidence]


def test_ties_and_evidence_against_the_answer(untrained, visit):
    page = explain(untrained("plain"), [PLAIN])
    found = page.explanations[0]
    rows = [0.4, 0.4, 0.1, 0.1], [0.1, 0.7, 0.1, 0.1]
    evidence = [replace(piece, without=row) for piece, row in zip(found.evidence, rows, strict=True)]
    found = replace(found, question=replace(PLAIN, label=None), evidence=evidence)
    page.explanations[:] = [
        replace(found, number=n, probabilities=row) for n, row in enumerate([[0.2, 0.5, 0.2, 0.1], rows[0]], 1)
    ]
    tab = visit(page.html)
    assert words(tab, ".piece:not(.none) .change") == [
        "Without it, the answer changes from B to a tie B 50.0% → 40.0% (−10.0 points) A 20.0% → 40.0% (+20.0 points)",
        "Without it, the answer stays B B 50.0% → 70.0% (+20.0 points)",
        "Without it, the answer stays a tie A 40.0% → 40.0% (+0.0 points) B 40.0% → 40.0% (+0.0 points)",
        "Without it, the answer changes from a tie to B A 40.0% → 10.0% (−30.0 points) B 40.0% → 70.0% (+30.0 points)",
    ]
    assert words(tab, ".strongest .tags") == ["given ★ strongest, against B", "given ★ strongest, for A"]


@pytest.mark.parametrize("position", ["last", "first"])
def test_each_piece_shows_its_source_and_its_option(informed, visit, position):
    page = explain(informed(evidence_position=position), [PLAIN])
    tab, found = visit(page.html), page.explanations[0]
    own = [["retrieved", f"option {letter}"] for letter in "AACCDD"]
    pieces = tab.locator(".evidence .piece:not(.none)").all()
    assert [texts(piece, ".source, .owner") for piece in pieces] == [["textual"], ["factual"], ["factual"], *own]
    assert texts(tab, ".piece .text") == list(found.question.all_evidence)
    textual, factual, retrieved = words(tab, ".legend > span:visible")[:3]
    assert textual.startswith("textual: a sentence that a language model wrote") and retrieved.startswith("retrieved")
    assert factual.startswith("factual: a fact") and "knowledge graph" in factual
    assert [texts(piece, ".without span") for piece in pieces] == [
        [f"{share:.1%}" for share in piece.without] for piece in found.evidence
    ]
    for option, count in enumerate([4, 0, 4, 4]):
        tab.click(f"#q1-{option}")
        assert tab.locator(".of-option_evidence:visible").count() == count
        assert ("option’s evidence" in texts(tab, ".box small:visible")) == bool(count)
    assert_fits(tab)


@pytest.mark.parametrize("width", [360, 1280])
def test_choosing_a_tab_leaves_the_page_where_it_is(informed, visit, width):
    tab = visit(explain(informed(dagatn=DaGATNConfig(steps=2)), logic.generate("dev", 3)).html)
    tab.set_viewport_size({"width": width, "height": 600})
    tab.evaluate("scrollBy(0, document.querySelector('#q2 .tabs').getBoundingClientRect().top - 100)")
    place = tab.evaluate("scrollY")

    def middle(name):
        box = tab.evaluate("name => document.getElementById(name).labels[0].getBoundingClientRect().toJSON()", name)
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    for choose, chosen in (
        (lambda: tab.mouse.click(*middle("q2-0")), "q2-0"),
        (lambda: tab.keyboard.press("ArrowRight"), "q2-1"),
        (lambda: tab.touchscreen.tap(*middle("q2-3")), "q2-3"),
        (lambda: tab.mouse.click(*middle("q2-3-0")), "q2-3-0"),
        (lambda: tab.keyboard.press("ArrowRight"), "q2-3-1"),
    ):
        choose()
        tab.wait_for_selector(f"#{chosen}:checked", state="attached", timeout=10_000)
        assert tab.evaluate("scrollY") == place > 0


def test_tabs_mark_the_chosen_and_the_right_option_in_groups_that_have_names(informed, visit):
    page = explain(informed(dagatn=DaGATNConfig(steps=2)), [replace(PLAIN, label=each) for each in (2, 1, None)])
    page.explanations[:] = [replace(each, probabilities=[0.1, 0.7, 0.1, 0.1]) for each in page.explanations]
    tab = visit(page.html)
    groups = [tab.get_by_role("radiogroup", name=f"Question {number}: graphs for option") for number in (1, 2, 3)]
    assert [texts(group, "label") for group in groups] == [
        ["A", "B ●", "C ✓", "D"],
        ["A", "B ● ✓", "C", "D"],
        ["A", "B ●", "C", "D"],
    ]
    assert groups[0].get_by_role("radio", name="B, model’s answer", exact=True).is_checked()
    assert not groups[0].get_by_role("radio", name="C, right answer", exact=True).is_checked()
    assert tab.get_by_role("radiogroup", name="Question 1, option B: step").get_by_role("radio").count() == 2
    assert tab.get_by_role("radiogroup", name="Questions to show").get_by_role("radio").count() == 3
    assert tab.locator("[role=radiogroup][aria-label] > label > input").count() == tab.locator("input").count()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_choices_stay_visible_in_forced_colours(informed, visit, scheme):
    tab = visit(explain(informed(dagatn=DaGATNConfig(steps=2)), [PLAIN]).html)
    tab.emulate_media(forced_colors="active", color_scheme=scheme)
    colours = "all => all.map(e => [getComputedStyle(e).backgroundColor, getComputedStyle(e).color])"
    for chosen, others in (
        ("label:has(:checked)", "label:not(:has(:checked))"),
        (".options .predicted .letter", ".options li:not(.predicted) .letter"),
    ):
        plain = {background for background, _ in tab.eval_on_selector_all(others, colours)}
        marked = tab.eval_on_selector_all(chosen, colours)
        assert marked and all(background not in {*plain, ink} for background, ink in marked)


@pytest.mark.parametrize("width", [360, 1280])
def test_each_pool_has_its_own_labelled_column_with_the_even_share(informed, visit, width):
    page = explain(informed(), [PLAIN])
    tab, found = visit(page.html), page.explanations[0]
    tab.set_viewport_size({"width": width, "height": 800})
    columns = []
    for pool, title in ("context", "passage, evidence"), ("asked", "question, option"):
        units = [unit for unit in found.options[found.prediction].units if unit.pool == pool]
        cells = tab.locator(f".pool-{pool} .share:visible")
        assert cells.all_text_contents() == [f"{unit.pooled:.0%} / {unit.even:.0%}" for unit in units] != []
        assert texts(tab, f".pool-{pool}:has-text('★ heaviest'):visible .text") == [
            max(units, key=lambda unit: unit.pooled).text
        ]
        columns.append(tab.locator(f".titles :text-is('{title}'):visible").bounding_box()["x"])
        assert [cell.bounding_box()["x"] for cell in cells.all()] == pytest.approx([columns[-1]] * len(units), abs=1)
    assert columns[1] - columns[0] > 50 and "Pooled weight / even share" in tab.inner_text(".titles:visible")


@pytest.mark.parametrize("spread", [1, 20])
def test_routing_cells_show_their_values_and_use_the_range_of_colours(informed, visit, spread):
    model = informed("cegi")
    with torch.no_grad():
        model.reader.head.vote.weight *= spread
    page = explain(model, [PLAIN])
    tab, capsules = visit(page.html), [option.capsule for option in page.explanations[0].options]
    rows = [each.couplings[segment] for segment in ("passage", "question", "option") for each in capsules]
    wanted = [100 * coupling for row in rows for coupling in row[::2] + row[1::2]]
    gap = max(abs(value - 25) for value in wanted)
    assert (gap < 1) == (spread == 1)  # cells were blank where routing is nearly even
    shown = tab.locator(".coupling:visible").all_inner_texts()
    assert [float(text.removesuffix("%")) for text in shown] == pytest.approx(wanted, abs=0.051 if gap >= 1 else 0.0051)
    assert float(tab.inner_text(".gap")) == pytest.approx(gap, abs=0.051)
    colours = tab.eval_on_selector_all(".coupling", "all => all.map(e => getComputedStyle(e).backgroundColor)")
    assert len(set(colours)) >= 5 and tab.locator(".grade-4").count() > 0
    assert tab.eval_on_selector_all(".coupling", "all => all.map(e => e.matches('.more'))") == [v > 25 for v in wanted]
    assert texts(tab, ".length span") == [f"{each.length:.3f}" for each in capsules]
    assert "The longest capsule is the answer" in tab.inner_text(".routing")


def test_routing_has_a_heading_for_every_row_and_column(untrained, visit):
    page = explain(untrained("cegi", cegi=CEGIConfig(slots=6)), [PLAIN])
    first, second = visit(page.html).get_by_role("table", name="Share of the passage").all()
    assert words(first, "thead th") == ["Option", "Phrases", "Part 1 start", "Part 2", "Part 3", "Part 4"]
    assert words(second, "thead th") == ["Option", "Phrases", "Part 5", "Part 6 end"]
    assert words(second, "tbody th") == [text for letter in "ABCD" for text in (letter, "2 tokens", "4 tokens")]
    couplings = page.explanations[0].options[3].capsule.couplings["passage"]
    shown = [float(text[:-1]) / 100 for text in texts(second, "tbody:last-child td")]
    assert shown == pytest.approx([couplings[column] for column in (8, 10, 9, 11)], abs=6e-5)


def test_a_screen_reader_is_told_what_the_graphs_show(untrained, visit):
    page = explain(untrained(), [Question("q", "It is wet because it rains, so it is dark. It is.", "", ("A", "B"))])
    tab, found = visit(page.html), page.explanations[0]
    [shares] = found.options[found.prediction].units[1].attention["connective"]
    said = f"unit 2 keeps {shares.own:.0%}, gives {shares.previous:.0%} to 1, gives {shares.next:.0%} to 3"
    assert tab.get_by_role("img", name=f"Connective graph: {said}", exact=True).count() == 1
    tab = visit(explain(untrained(dagatn=DaGATNConfig(graph="convolution")), [found.question]).html)
    assert tab.get_by_role("img", name="Connective graph: unit 2 joins 1 and 3", exact=True).count() == 1


def test_a_gated_head_is_shown_beside_the_entailment_logit(informed, visit):
    page = explain(informed("cegi", "nli-deberta-v2", entailment=True, gate=-0.025), [PLAIN])
    tab = visit(page.html)
    assert tab.inner_text("#gate").endswith("plus the head’s score times −0.25.")
    assert texts(tab, ".entailment .without span") == [f"{share:.1%}" for share in page.explanations[0].without_head]
    assert "The longest capsule is the answer" not in tab.text_content("body")
    tab = visit(explain(informed("plain", "nli-deberta-v2", entailment=True), [PLAIN]).html)
    assert "The entailment logit on" in tab.inner_text("header") and tab.locator("#gate, .entailment").count() == 0


def test_filters_and_dark_mode(untrained, visit):
    model = untrained("plain", evidence=())
    with torch.no_grad():
        model.reader.head.score[-1].weight *= 1000  # so that some answers are sure
    page = explain(model, logic.generate("dev", 20))
    tab = visit(page.html)
    for name in "wrong", "unsure", "all":
        wanted = [each.question.id for each in page.explanations if name == "all" or getattr(each, name)]
        tab.click(f"#only-{name}")
        assert texts(tab, ".id:visible") == wanted and (len(wanted) == 20) == (name == "all")

    def brightness(style):
        return tab.evaluate(f"+getComputedStyle(document.querySelector('article')).{style}.match(/\\d+/)[0]")

    assert brightness("color") < 60 and brightness("backgroundColor") > 200
    tab.emulate_media(color_scheme="dark")
    assert brightness("color") > 200 and brightness("backgroundColor") < 60


@pytest.mark.parametrize("media", ["screen", "print"])
def test_the_count_is_of_what_is_shown(mixed, visit, media):
    tab = visit(mixed.html)
    for name, count, rest in (
        ("wrong", 3, ", only those with wrong answers. Left out: 3 hidden by the filter,"),
        ("unsure", 2, ", only those with unsure answers. Left out: 4 hidden by the filter,"),
        ("all", 6, ". Left out:"),
    ):
        tab.emulate_media(media="screen")
        tab.click(f"#only-{name}")
        tab.emulate_media(media=media)
        assert words(tab, "#summary") == [f"Showing {count} of 8 questions{rest} 2 past the limit."]
        assert tab.locator("article:visible").count() == count and tab.locator(".empty:visible").count() == 0


@pytest.mark.parametrize(
    "labels, said",
    [
        ([0, 0], "No answer on this page is wrong."),
        ([0, None], "No answer on this page is known to be wrong."),
        ([None, None], "No right answers are given, so none can be called wrong."),
    ],
)
def test_an_empty_filter_says_why(untrained, visit, labels, said):
    page = explain(untrained("plain"), [replace(PLAIN, label=label) for label in labels])
    page.explanations[:] = [replace(each, probabilities=[0.85, 0.05, 0.05, 0.05]) for each in page.explanations]
    tab = visit(page.html)
    for name, wanted in ("wrong", said), ("unsure", "No answer on this page is unsure."):
        tab.click(f"#only-{name}")
        assert words(tab, "main > :visible")[1:] == [wanted] and "Showing 0 of 2" in tab.inner_text("#summary")


def test_mistakes_sort_alike_for_the_eye_the_keyboard_and_a_screen_reader(mixed, visit):
    tab = visit(mixed.html)
    for name, wanted in (
        ("order-sorted", "462135"),
        ("only-wrong", "462"),
        ("order-file", "246"),
        ("only-all", "123456"),
    ):
        tab.click(f"#{name}")
        seen = sorted(tab.locator(".id:visible").all(), key=lambda each: each.bounding_box()["y"])
        tab.focus("nav :checked")
        reached = []
        for _ in wanted:
            tab.keyboard.press("Tab")
            reached += texts(tab, "article:has(:focus) .id")
        heard = re.findall(r'heading "Question (\d)', tab.locator("main").aria_snapshot())
        assert [each.inner_text() for each in seen] == reached == heard == list(wanted)
    tab.click("#order-sorted")
    tab.get_by_role("radiogroup", name="Question 4: graphs").get_by_role("radio", name="C").check()
    assert " ".join(texts(tab, "#sorted-q4 .of-option:visible .text")) + "." == PLAIN.options[2]
    ids = tab.eval_on_selector_all("[id]", "all => all.map(each => each.id)")
    assert len(ids) == len(set(ids)) and tab.locator("article").count() == 6 + 3


def test_the_policy_stops_a_script_that_got_in(untrained, browser):
    html = explain(untrained("plain"), []).html
    tab = browser.new_page()
    tab.set_content(html.replace("<main>", "<main><script>document.title = 'ran'</script>"))
    assert tab.title() == "Answers · mcreason explain" and "no question to show" in tab.inner_text("main")


def test_in_a_notebook_it_keeps_to_its_frame(untrained, visit):
    page = replace(explain(untrained(), [HOSTILE]), title=MARKUP)
    tab = visit(f"<!doctype html><meta charset=utf-8><h1>Notebook</h1>{page._repr_html_()}")
    frame = tab.frame_locator("iframe[sandbox='']")
    assert frame.locator(".passage").text_content() == HOSTILE.context
    frame.locator("#q1-1").click()
    assert frame.locator(".of-option:visible .text").all_text_contents() == ["<i>"]
    assert tab.locator("body > *").count() == 2 and tab.evaluate("getComputedStyle(document.body).maxWidth") == "none"
    assert repr(page) == "<Page: Showing 1 of 1 question.>"
