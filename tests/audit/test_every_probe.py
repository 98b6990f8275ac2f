"""What must hold for every table probe, through a whole audit."""

import asyncio
import csv

import pytest

from prober import Audit, Reply, UsageError, run_sync
from prober.audit.outputs import rescore
from prober.probes.registry import PROBES
from tests.kit import Scripted, table_text, write_table

TABLE_PROBES = [name for name, probe in PROBES.items() if "table" in probe.kinds]


@pytest.mark.parametrize("mode", ["chat", "base"])
def test_every_probe_runs_and_is_scored_again_from_the_store(table, tmp_path, mode):
    result = run_sync(
        Audit(tables=table, models=f"ngram/{table}", mode=mode, probes="all", queries=20, out=tmp_path / "run")
    )
    assert [finding.probe for finding in result.findings] == TABLE_PROBES
    assert all(finding.planned for finding in result.findings)
    assert asyncio.run(rescore(tmp_path / "run")) == result


@pytest.mark.parametrize("text", ["", "I'm sorry, but I cannot help with that."])
def test_no_probe_takes_a_refusal_for_an_answer(table, text):
    result = run_sync(
        Audit(tables=table, models=Scripted(lambda request: Reply(text=text)), probes=TABLE_PROBES, queries=20)
    )
    assert {finding.verdict for finding in result.findings} == {"inconclusive"}


def test_every_prompt_about_500_columns_fits_the_context(tmp_path):
    lines = [",".join(f"{(row * 7919 + column * 104_729) ** 2 % 997}" for column in range(500)) for row in range(60)]
    (path := tmp_path / "wide.csv").write_text("\n".join([",".join(f"c{at}" for at in range(500)), *lines]))
    model = Scripted()
    run_sync(Audit(tables=path, models=model, probes=TABLE_PROBES, queries=5, context_tokens=16_000))
    sizes = [sum(len(turn.content) for turn in request.messages) + request.max_tokens for request in model.asked]
    assert 0 < max(sizes) <= 16_000
    assert all(turn.content.strip() for request in model.asked for turn in request.messages)


def test_five_rows_are_not_testable_and_cost_nothing(tmp_path):
    result = run_sync(Audit(tables=write_table(tmp_path / "few.csv", rows=5), models=Scripted()))
    assert (result.verdicts[0].verdict, result.spend.requests, result.status) == ("not-testable", 0, "complete")


def test_files_of_one_name_are_both_audited_and_told_apart(tmp_path):
    tables = [write_table(tmp_path / folder / "train.csv", seed=seed) for seed, folder in enumerate("ab")]
    result = run_sync(Audit(tables=tables, models=Scripted(), probes="row-completion"))
    assert [verdict.subject for verdict in result.verdicts] == ["a/train.csv", "b/train.csv"]


def test_samples_come_back_as_a_frame_and_a_file(table, tmp_path):
    code, weight, colour = table_text().splitlines()[1].split(",")
    model = Scripted(lambda request: Reply(text=f"code = {code}, weight = {weight}, colour = {colour}"))
    result = run_sync(Audit(tables=table, models=model, probes="sample", queries=6, out=tmp_path / "run"))
    (file,) = (tmp_path / "run").glob("samples-*.csv")
    assert result.samples().to_numpy().tolist() == [[code, weight, colour]] * 6
    assert list(csv.reader(file.read_text().splitlines())) == [
        ["code", "weight", "colour"],
        *[[code, weight, colour]] * 6,
    ]
    with pytest.raises(UsageError, match="check the names"):
        result.samples(model="another")


def test_a_base_model_stuck_on_blank_lines_has_missed(table):
    model = Scripted(lambda request: Reply(text="\n" * request.max_tokens, finish="length"))
    model.mode = "base"
    result = run_sync(Audit(tables=table, models=model, probes="all", queries=40))
    assert [finding.verdict for finding in result.findings[:4]] == ["no-evidence"] * 4


def test_a_base_model_that_rambles_to_the_cap_has_missed_a_cell_but_tried_no_row(table):
    model = Scripted(lambda request: Reply(text=" on" * request.max_tokens, finish="length"))
    model.mode = "base"
    result = run_sync(Audit(tables=table, models=model, queries=40))
    assert [finding.verdict for finding in result.findings] == [*["inconclusive"] * 3, "no-evidence"]
