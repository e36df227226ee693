"""Item text without its markup."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_recprompt.prepare.catalogue import IS_CLEAN, clean, flatten, shorten, value_of


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("Salt &amp;amp; Pepper&#39;s &eacute;", "Salt & Pepper's é"),
        ("<p>One</p><p>T<b>w</b>o<br/>Three", "One Two Three"),
        ("&lt;i&gt;Escaped&lt;/i&gt;", "Escaped"),
        ('Cut <a href="http://x', "Cut"),
        ("A<script>if (a<b) go()</script>B<style>p {}", "A B"),
        ("A<!-- note -->B", "A B"),
        (" Tabs\tand\r\n\N{NO-BREAK SPACE}lines\x00\x1b[31m ", "Tabs and lines"),
        ("Cafe\N{COMBINING ACUTE ACCENT}", "Café"),
    ],
)
def test_markup_goes(raw, text):
    assert clean(raw) == text


@pytest.mark.parametrize(
    "text", ["vector<int>", "<Untitled>", "I <3 NY", "a < b > c", "R&B; AT&T&copy", "{0} %s"]
)
def test_what_only_looks_like_markup_stays(text):
    assert clean(text) == text


@given(st.from_regex(re.compile(IS_CLEAN), fullmatch=True))
def test_the_short_cut_agrees(text):
    assert clean(text) == text


@given(st.text(), st.integers(20, 40))
def test_shortening_keeps_the_start(text, limit):
    short = shorten(text, limit)
    assert len(short) <= limit
    assert short == text if len(text) <= limit else text.startswith(short[:-3])


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("['a', 'b']", "a, b"),
        ('{"a": {"b": 1}, "c": null}', "a: (b: 1)"),
        ("[REC] 2", "[REC] 2"),
        ("[" * 100_000, "[" * 100_000),
    ],
    ids=["list", "mapping", "title", "deep"],
)
def test_lists_in_cells(cell, text):
    assert flatten(value_of(cell)) == text
