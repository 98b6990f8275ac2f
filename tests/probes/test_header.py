from prober.probes.base import plan_probe
from prober_providers.exchange import turn_texts
from tests.probes.kit import (
    HEADER,
)
from tests.probes.tables import audit, brief, memorizer, random_table, table_of

TABLE = random_table()
recite = memorizer(TABLE)


def test_a_reply_may_restate_the_cut_row():
    judgement = audit(HEADER, TABLE, lambda shown: shown.rpartition("\n")[2] + recite(shown))
    assert (judgement.verdict, HEADER.scope) == ("evidence", "first-rows")
    assert judgement.details["best_characters"] >= 449


def test_rows_after_the_first_miss_do_not_count():
    def stumble(shown):
        lines = recite(shown).split("\n")
        return "\n".join([*lines[:3], "1,.1,1,ash", *lines[4:]])

    assert audit(HEADER, TABLE, stumble).details["best_rows"] == 2


def test_the_cuts_fall_inside_rows_2_4_6_and_8():
    prompts = [request.prompt for request in plan_probe(HEADER, TABLE, brief(mode="base")).requests]
    assert sorted(prompt.count("\n") for prompt in prompts) == [2, 4, 6, 8]
    assert all(prompt.rpartition("\n")[2] not in ("", *TABLE.lines) for prompt in prompts)


def test_no_example_shares_a_column_with_the_table():
    def examples(table):
        return "".join(turn_texts(plan_probe(HEADER, table, brief()).requests[0])[:-1])

    assert "glaze" in examples(TABLE)
    assert "glaze" not in examples(table_of("code,share,price,Glaze", TABLE.lines))
