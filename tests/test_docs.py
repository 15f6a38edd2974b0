import re
import sys

from support import ROOT, shell


def test_the_page_of_settings_is_current():
    assert shell(sys.executable, ROOT / "docs/settings.py").stdout == (ROOT / "docs/settings.md").read_text()


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []
