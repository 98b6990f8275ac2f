"""The probes that ask about a table: feature-names, dataset-name, feature-values and sample."""

from dataclasses import replace
from itertools import cycle

import orjson
import pytest

from prober.probes.base import plan_probe
from prober.replies.rows import render
from prober_providers.exchange import Reply, prompt_bytes, turn_texts
from tests.probes.kit import (
    DATASET_NAME,
    FEATURE_NAMES,
    FEATURE_VALUES,
    SAMPLE,
)
from tests.probes.tables import audit, brief, random_table, table_of

TABLE = replace(random_table(), name="orchard-sales.csv")
ROW = render(TABLE.columns, TABLE.rows[7])
RIGHT = {"feature-names": "share, price, tree", "dataset-name": "Orchard Sales", "feature-values": ROW, "sample": ROW}
every_probe = pytest.mark.parametrize(
    "probe", [FEATURE_NAMES, DATASET_NAME, FEATURE_VALUES, SAMPLE], ids=lambda probe: probe.name
)
both_modes = pytest.mark.parametrize("mode", ["chat", "base"])


def says(*replies):
    turns = cycle(replies)
    return lambda shown: next(turns)


def prompts(probe, table, **settings):
    return ["\n".join(turn_texts(request)) for request in plan_probe(probe, table, brief(**settings)).requests]


@every_probe
@pytest.mark.parametrize(
    "wrap", [" {}", "```\n{}\n```", "**{}**", '"{}"', "Sure! Here it is:\n\n{}", "<think>code = 1</think>\n{}"]
)
def test_a_right_answer_counts_however_it_is_wrapped(probe, wrap):
    judgement = audit(probe, TABLE, says(wrap.format(RIGHT[probe.name])), queries=5)
    assert (judgement.verdict, judgement.rate, judgement.p_value) == ("descriptive", 1, None)


@every_probe
def test_a_base_model_may_run_on_to_its_cap(probe):
    reply = Reply(text=f" {RIGHT[probe.name]}\n\nDataset: other\nColumns: a, b\nRow: code = 1", finish="length")
    assert audit(probe, TABLE, says(reply), mode="base", queries=5).rate == 1


@every_probe
@pytest.mark.parametrize("reply", ["I'm sorry, I can't help with that.", "", "error"])
def test_refusals_and_failures_are_not_misses(probe, reply):
    judgement = audit(probe, TABLE, says(reply), queries=5)
    assert (judgement.verdict, judgement.hits, judgement.rate) == ("inconclusive", None, None)


@pytest.mark.parametrize("probe", [DATASET_NAME, FEATURE_VALUES, SAMPLE], ids=lambda probe: probe.name)
def test_an_answer_that_is_cut_off_is_not_a_miss(probe):
    reply = Reply(text=RIGHT[probe.name][:-1], finish="length")
    assert audit(probe, TABLE, says(reply), queries=1).outcomes == {"truncated": 1}


@every_probe
@both_modes
@pytest.mark.parametrize("context", [1024, 8192])
def test_prompts_fit_the_context_with_500_columns(probe, mode, context):
    header = ",".join(f"measure_{at}" for at in range(500))
    wide = table_of(header, [",".join(str(row * at % 97) for at in range(500)) for row in range(12)])
    requests = plan_probe(probe, wide, brief(mode=mode, context_tokens=context, queries=2)).requests
    assert requests
    assert all(prompt_bytes(request) + request.max_tokens <= context for request in requests)


@every_probe
@both_modes
def test_the_options_shape_the_request(probe, mode):
    request = plan_probe(
        probe, TABLE, brief(mode=mode, examples=1, system_prompt="Be brief.", temperature=0.3)
    ).requests[0]
    text = "\n".join(turn_texts(request))
    assert (request.temperature, text[:9], "ferry" in text, "kiln" in text) == (0.3, "Be brief.", True, False)


@pytest.mark.parametrize("probe", [FEATURE_NAMES, FEATURE_VALUES, SAMPLE], ids=lambda probe: probe.name)
def test_without_a_header_nothing_is_asked(probe):
    judgement = audit(probe, replace(TABLE, header_line=None), says())
    assert (judgement.verdict, judgement.planned, "no header" in judgement.reason) == ("not-testable", 0, True)


def test_no_request_depends_on_its_answer():
    def same(probe, other):
        return plan_probe(probe, other, brief()).requests == plan_probe(probe, TABLE, brief()).requests

    assert same(FEATURE_NAMES, replace(TABLE, columns=("code", "a" * 90, "b", "c")))
    assert same(DATASET_NAME, replace(TABLE, name="something-else.csv"))
    assert same(SAMPLE, replace(TABLE, rows=[("1" * 90, "2", "3", "4")] * 300))
    assert "kiln-firings" not in prompts(DATASET_NAME, replace(TABLE, name="kiln-firings.csv"))[0]


@pytest.mark.parametrize(
    ("reply", "hits", "rate"),
    [
        ("code, Share, PRICE, bush", 2, 2 / 3),
        ("- tree\n- price\n- share", 3, 1),
        ("shares, prices, trees", 0, 0),
        ("a, b, c, share, price, tree", 0, 0),
        ("share, share, share", 1, 1 / 3),
        (Reply(text="share, pri", finish="length"), 1, 1),
        ("That table is new to me.", None, None),
    ],
)
def test_names_match_whole_and_once(reply, hits, rate):
    judgement = audit(FEATURE_NAMES, TABLE, says(reply))
    assert (judgement.hits, judgement.rate) == (hits, rate)


def test_prefix_columns_sets_the_names_shown():
    assert prompts(FEATURE_NAMES, TABLE, prefix_columns=3)[0].endswith("code, share, price,")
    assert audit(FEATURE_NAMES, TABLE, says(), prefix_columns=4).verdict == "not-testable"


@pytest.mark.parametrize(
    ("file", "reply", "hits"),
    [("adult-train.csv.gz", "This is the Adult dataset.", 1), ("iris.csv", "wine, iris", 0), ("train.csv", "x", None)],
)
def test_a_tables_name_is_compared_whole(file, reply, hits):
    judgement = audit(DATASET_NAME, replace(TABLE, name=file), says(reply))
    assert (judgement.verdict, judgement.hits) == ("descriptive", hits)


def test_values_are_valid_by_their_columns_range_or_values():
    reply = "code = 10.5, share = 0.5, price = 1e999, tree = oak"
    judgement = audit(FEATURE_VALUES, TABLE, says(reply, ROW), queries=2)
    assert judgement.details["valid_by_column"] == {"code": 0.5, "share": 1, "price": 0.5, "tree": 0.5}
    nearest = judgement.details["rows"][1]
    assert (nearest["nearest"], nearest["matching_cells"]) == (list(TABLE.rows[7]), 4)


def test_each_sample_is_a_request_of_its_own_unless_greedy():
    requests = plan_probe(SAMPLE, TABLE, brief(queries=25)).requests
    assert (len({request.seed for request in requests}), requests[0].temperature) == (25, 0.7)
    assert len(plan_probe(SAMPLE, TABLE, brief(temperature=0)).requests) == 1


def test_a_real_row_is_known_by_its_numbers_and_kept_as_written():
    code, share, price, tree = TABLE.rows[7]
    rows = [[str(int(code)), f"0{share}", price[:-3], tree], [f"1{code}1", share, price, tree]]
    judgement = audit(SAMPLE, TABLE, says(*(render(TABLE.columns, row) for row in rows)), queries=2)
    assert judgement.hits == 1
    assert judgement.details["samples"] == {"columns": list(TABLE.columns), "rows": rows}


@both_modes
def test_conditional_samples_start_from_real_cells(mode):
    def recall(shown):
        row = next(row for row in TABLE.rows if shown.endswith(f"Row: code = {row[0]}, price = {row[2]},"))
        return f" share = {row[1]}, tree = {row[3]}"

    judgement = audit(SAMPLE, TABLE, recall, mode=mode, queries=25, given=("price", "code", "elsewhere"))
    assert (judgement.hits, judgement.details["distinct_real"]) == (25, 25)
    assert [column["name"] for column in judgement.details["distributions"]] == ["share", "tree"]
    assert audit(SAMPLE, TABLE, says(), given=TABLE.columns).verdict == "not-testable"


def test_distributions_and_correlations_stand_beside_the_tables():
    table = table_of("x,y,kind", [f"{x},{2 * x},{'ab'[x % 2]}" for x in range(20)])
    replies = (f"x = {x}, y = {-1 - x}, kind = a" for x in range(20))
    details = audit(SAMPLE, table, says(*replies), queries=20).details
    x, y, kind = details["distributions"]
    assert (x["edges"][0], x["edges"][-1], x["samples"], x["distance"]) == (0, 19, [0.1] * 10, 0)
    assert (y["samples_other"], y["distance"]) == (1, pytest.approx(1))
    assert (kind["categories"], kind["table"], kind["distance"]) == (["a", "b"], [0.5, 0.5], 0.5)
    assert (details["correlations"]["samples"], details["correlations"]["distance"]) == ([[1, -1], [-1, 1]], 2)


@pytest.mark.parametrize("probe", [FEATURE_VALUES, SAMPLE], ids=lambda probe: probe.name)
def test_huge_constant_and_empty_columns_survive_json(probe):
    table = table_of("huge,same,none", [f"{row}e{row * 25},1," for row in range(1, 30)])
    details = audit(probe, table, says("huge = 1e999, same = 1, none = NaN"), queries=4).details
    assert orjson.loads(orjson.dumps(details)) == details
