import re
import sys

from support import ROOT, shell


def test_the_page_of_settings_is_current():
    assert shell(sys.executable, ROOT / "docs/settings.py").stdout == (ROOT / "docs/settings.md").read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [
        (page.name, page.parent / file if file else page, anchor)
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    broken = [
        (name, to, anchor)
        for name, to, anchor in links
        if not to.exists() or anchor not in {"", *(anchor and anchors(to))}
    ]
    assert links and broken == []
