"""Each released format of the run folder still opens, and every probe in it is still scored."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from prober import Audit, Prober
from prober.audit.rescoring import rescore
from prober.store.schema import MIGRATIONS
from tests.kit import Scripted

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
async def test_a_stored_run_opens_whole_and_can_be_added_to(tmp_path, table, version):
    shutil.copy(FIXTURES / f"run-format-{version}.sqlite", tmp_path / "run.sqlite")
    expected = json.loads((FIXTURES / f"run-format-{version}.json").read_text())
    result = await rescore(tmp_path)
    assert [[each.model, each.probe, each.planned, each.hits] for each in result.findings] == expected["findings"]
    assert asdict(result.spend) == expected["spend"]
    later = await Prober().run(Audit(tables=table, models=Scripted(), probes="header", out=tmp_path))
    assert later.spend.requests == result.spend.requests + 4
