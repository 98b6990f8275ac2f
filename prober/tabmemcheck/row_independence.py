"""tabmemcheck's test of whether a table's rows are in random order."""

from pathlib import Path

from prober.audit.subjects import read_one_table
from prober.guessing.learners import row_independence
from prober.tabmemcheck.llm import File
from prober.tabmemcheck.utils import say, say_info


def row_independence_test(csv_file: File, confidence_level: float = 0.99) -> bool:
    """True if independence is rejected: earlier rows help to predict later ones."""
    table, _ = read_one_table(Path(csv_file), {})
    found = row_independence(table, confidence_level)
    if found.rejected:
        say(f"Row independence rejected at alpha={1 - confidence_level:.3}.")
        say_info(f"Earlier rows predict {', '.join(found.columns)}.")
    elif found.p_value is None:
        say_info("Row independence was not tested: the table is too short, or none of its columns varies.")
    else:
        say("The null of row independence was not rejected.", " That does not prove the rows independent.")
    return found.rejected
