"""`config`, the package's one piece of global state: scripts written for tabmemcheck assign to it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

DEFAULT_SYSTEM_PROMPTS: Mapping[str, str] = MappingProxyType(
    {
        "header": "Continue the CSV file from the exact character where it stops. Write only the file's text.",
        "sample": "Write one record of the named dataset, as `name = value` pairs.",
        "cond-sample": "Some values of a record of the named dataset are given. Write the rest as `name = value`.",
        "row-completion": "You are shown consecutive rows of a CSV file. Write only the row that comes next.",
        "feature-completion": "You are shown a record that lacks one value. Write only that, as `name = value`.",
        "generic-csv-format": "Write the text of the CSV file exactly as it is stored, and nothing else.",
        "feature-names": "You are given a dataset's name and first columns. List its other columns in order.",
        "dataset-name": "You are shown rows of a CSV file. Write only the name of the dataset.",
        "predict": "Predict the target from the values that you are given. Write only the prediction.",
    }
)


class DotDict(dict[str, Any]):
    """A dict whose keys are also attributes. An unknown one reads as None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # copy and pickle look for such names, and would call the None.
            raise AttributeError(name)
        return self.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]


config = DotDict(
    temperature=0,
    sleep=0.0,
    max_tokens=1000,
    csv_max_rows=100_000,
    display="cmd",
    print_prompts=False,
    print_responses=False,
    print_next_prompt=False,
    current_logging_task=None,
    current_logging_folder=None,
    logging_task_index=0,
    system_prompts=DotDict(DEFAULT_SYSTEM_PROMPTS),
)
