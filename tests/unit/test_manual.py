"""The manual's links lead somewhere, and its Chinese pages say to run what the English ones do."""

import re

import pytest

from npumatrix.devices.ascend import causes
from npumatrix.messages import catalogue
from support.project import ROOT

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
TRANSLATED = ["README", "docs/contributing", "docs/debugging", "docs/host", "docs/nightly"]
BLOCK = re.compile(r"^```.*?^```$", re.DOTALL | re.MULTILINE)


def blocks_without_comments(text):
    """A block of `text` is output, which is in the language of its page."""
    return [re.sub(r" +# .*", "", block) for block in BLOCK.findall(text) if not block.startswith("```text")]


def inline_commands(text):
    return set(re.findall(r"`((?:npumatrix|uvx?) [^`]+)`", BLOCK.sub("", text)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", TRANSLATED)
def test_a_chinese_page_has_the_commands_of_the_english_one(name):
    english, chinese = ((ROOT / f"{name}{ending}").read_text() for ending in (".md", ".zh.md"))
    assert blocks_without_comments(chinese) == blocks_without_comments(english)
    assert inline_commands(chinese) == inline_commands(english)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_troubleshooting_quotes_messages_that_exist():
    quoted = re.findall(r"^\| `([^`]+)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    templates = [template.wording for template in catalogue().values()]
    wordings = "\n".join([*templates, *causes._KNOWN.values()])
    assert quoted
    assert [words for words in quoted if words not in wordings] == []
