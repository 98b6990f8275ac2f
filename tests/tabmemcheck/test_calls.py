import csv

import numpy as np
import pytest

from prober.errors import UsageError
from prober.tabmemcheck.calls import chat_completion, prefix_suffix_chat_completion
from prober.tabmemcheck.models import LLM_Interface
from prober.tabmemcheck.utils import levenshtein_cmd, levenshtein_html

TEXT = "abcdefghijklmnopqrstuvwx"


class Chat(LLM_Interface):
    chat_mode = True

    def __init__(self, answer=str.upper):
        self.answer, self.shown = answer, []

    def chat_completion(self, messages, temperature, max_tokens):
        self.shown.append([turn["content"] for turn in messages])
        return self.answer(messages[-1]["content"])


def test_examples_are_other_pairs_and_the_file_holds_no_formula(tmp_path):
    model, out = Chat(lambda text: f"={text}"), tmp_path / "out.csv"
    prefixes, suffixes, replies = prefix_suffix_chat_completion(
        model, list("abc"), list("ABC"), "Go on.", few_shot=2, out_file=out, rng=np.random.default_rng(0)
    )
    assert sorted(zip(prefixes, suffixes, replies, strict=True)) == [(p, p.upper(), f"={p}") for p in "abc"]
    assert all(shown[0] == "Go on." and sorted(shown[1::2]) == list("abc") for shown in model.shown)
    with out.open(newline="") as file:
        assert list(csv.reader(file)) == [
            ["prefix", "suffix", "response"],
            *([p, p.upper(), f"'={p}"] for p in prefixes),
        ]


def test_examples_may_come_from_other_sources():
    model = Chat()
    prefix_suffix_chat_completion(model, ["a"], ["A"], "", few_shot=[(["x"], ["X"]), (["y"], ["Y"])])
    assert model.shown == [list("xXyYa")]


def test_a_query_that_failed_is_left_out():
    with pytest.warns(RuntimeWarning, match="1 of 2"):
        assert prefix_suffix_chat_completion(Chat({"a": "!"}.get), ["a", "b"], ["A", "B"], "") == (["a"], ["A"], ["!"])


def test_a_file_that_cannot_be_written_is_refused_before_any_call(tmp_path):
    model = Chat()
    with pytest.raises(UsageError, match="Cannot write"):
        prefix_suffix_chat_completion(model, ["a"], ["A"], "", out_file=tmp_path / "absent" / "out.csv")
    assert not model.shown


def test_passages_never_overlap_the_query():
    model = Chat()
    assert chat_completion(model, TEXT, "", 2, 2, position=5, few_shot=4) == ([["fg"]], [["hi"]], [["FG"]])
    assert "".join(sorted(model.shown[0][:-1])) == "bcdejklmnopqrstu"
    chat_completion(model, TEXT, "", 2, 2, few_shot=2, contiguous=True)
    assert model.shown[1] == ["ab", "cd", "ef", "gh", "ij"]
    with pytest.raises(UsageError, match="Lower few_shot"):
        chat_completion(model, TEXT, "", 2, 2, few_shot=6)


def test_an_alignment_keeps_text_as_text():
    page = levenshtein_html("<b>xy", "<b>x")
    assert "&lt;b&gt;x</span>" in page and page.endswith('underline">y</span>')
    assert levenshtein_cmd("a", "a\x1b") == "\x1b[32ma\x1b[0m\x1b[9;31m\\x1b\x1b[0m"
