"""tabmemcheck's interface on Prober's probes and engine: `import prober.tabmemcheck as tabmemcheck`."""

from prober.tabmemcheck import datasets, functions, llm, row_independence, utils
from prober.tabmemcheck.calls import chat_completion, prefix_suffix_chat_completion
from prober.tabmemcheck.functions import (
    dataset_name_test,
    feature_completion_test,
    feature_names_test,
    feature_values_test,
    first_token_test,
    header_test,
    row_completion_test,
    run_all_tests,
    sample,
)
from prober.tabmemcheck.llm import read_chatlog, send_chat_completion, send_completion, set_logging_task
from prober.tabmemcheck.models import LLM_Interface, claude_setup, gemini_setup, openai_setup
from prober.tabmemcheck.row_independence import row_independence_test
from prober.tabmemcheck.settings import config
from prober.version import VERSION

__version__ = VERSION
__all__ = [
    "LLM_Interface",
    "chat_completion",
    "claude_setup",
    "config",
    "dataset_name_test",
    "datasets",
    "feature_completion_test",
    "feature_names_test",
    "feature_values_test",
    "first_token_test",
    "functions",
    "gemini_setup",
    "header_test",
    "llm",
    "openai_setup",
    "prefix_suffix_chat_completion",
    "read_chatlog",
    "row_completion_test",
    "row_independence",
    "row_independence_test",
    "run_all_tests",
    "sample",
    "send_chat_completion",
    "send_completion",
    "set_logging_task",
    "utils",
]
