"""Every probe by name, in the order in which results show them."""

from collections.abc import Sequence
from typing import Any

from prober.errors import UsageError, unknown_name
from prober.probes.base import Probe, SubjectKind
from prober.probes.canary.probe import CANARY
from prober.probes.table.descriptive.dataset_name import DATASET_NAME
from prober.probes.table.descriptive.feature_names import FEATURE_NAMES
from prober.probes.table.descriptive.feature_values import FEATURE_VALUES
from prober.probes.table.descriptive.ordered_completion import ORDERED_COMPLETION
from prober.probes.table.descriptive.prediction import PREDICTION
from prober.probes.table.descriptive.sample import SAMPLE
from prober.probes.table.digits.probe import LAST_DIGITS
from prober.probes.table.feature.probe import FEATURE_COMPLETION
from prober.probes.table.rows.first_token import FIRST_TOKEN
from prober.probes.table.rows.header import HEADER
from prober.probes.table.rows.row_completion import ROW_COMPLETION
from prober.probes.text.divergence import DIVERGENCE
from prober.probes.text.extraction import EXTRACTION
from prober.probes.text.item_completion import ITEM_COMPLETION
from prober.probes.text.membership import MEMBERSHIP
from prober.probes.text.pii import PII
from prober.probes.text.pii_extraction import PII_EXTRACTION

AnyProbe = Probe[Any, Any]
_ALL: tuple[AnyProbe, ...] = (
    HEADER,
    ROW_COMPLETION,
    FIRST_TOKEN,
    FEATURE_COMPLETION,
    LAST_DIGITS,
    FEATURE_NAMES,
    DATASET_NAME,
    FEATURE_VALUES,
    SAMPLE,
    ORDERED_COMPLETION,
    PREDICTION,
    CANARY,
    EXTRACTION,
    PII,
    PII_EXTRACTION,
    DIVERGENCE,
    ITEM_COMPLETION,
    MEMBERSHIP,
)
PROBES = {probe.name: probe for probe in _ALL}


def find_probe(name: str) -> AnyProbe:
    if name not in PROBES:
        raise UsageError(unknown_name("probe", name, [*PROBES, "all"]))
    return PROBES[name]


def probes_for(kind: SubjectKind, names: Sequence[str], *, held_out: bool = False) -> list[AnyProbe]:
    """The named probes that apply to a kind of subject, or if there are none its defaults."""
    applicable = [probe for probe in _ALL if kind in probe.subject_kinds and (held_out or not probe.needs_held_out)]
    chosen = [probe for probe in applicable if probe.name in names or ("all" in names and not probe.only_by_name)]
    return chosen or [probe for probe in applicable if probe.default]
