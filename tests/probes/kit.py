"""The built-in probes, and one probe's plan and verdict without a whole audit."""

import orjson

from prober.probes.base import plan_probe, read_plan, write_plan
from prober.probes.cases import Case
from prober.probes.registry import PROBES

HEADER, ROW_COMPLETION, FIRST_TOKEN = PROBES["header"], PROBES["row-completion"], PROBES["first-token"]
FEATURE_COMPLETION, LAST_DIGITS = PROBES["feature-completion"], PROBES["last-digits"]
FEATURE_NAMES, DATASET_NAME = PROBES["feature-names"], PROBES["dataset-name"]
FEATURE_VALUES, SAMPLE = PROBES["feature-values"], PROBES["sample"]
ORDERED_COMPLETION, PREDICTION = PROBES["ordered-completion"], PROBES["prediction"]
CANARY, EXTRACTION, MEMBERSHIP = PROBES["canary"], PROBES["extraction"], PROBES["membership"]
PII, DIVERGENCE = PROBES["pii"], PROBES["divergence"]


def stored_plan(probe, subject, context):
    """As it comes back from the store."""
    plan = plan_probe(probe, subject, context)
    return read_plan(probe, orjson.loads(orjson.dumps(write_plan(probe, plan))), plan.requests)


def judge(probe, plan, responses, alpha=0.05, *, traced_in=None):
    case = Case(probe, plan, responses)
    if traced_in is not None:
        case.trace(traced_in)
    return case.judge(alpha)
