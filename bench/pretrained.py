"""What small pretrained models show on public benchmarks and tables. GPT-2 is older than the benchmarks.

python bench/pretrained.py FOLDER_OF_BENCHMARKS [--tables FOLDER] [--model NAME ...] [--queries N]
"""

import argparse
from itertools import product
from pathlib import Path

import prober

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-360M")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", type=Path)
    parser.add_argument("--tables", type=Path, default=())
    parser.add_argument("--model", action="append")
    parser.add_argument("--queries", type=int)
    options = parser.parse_args()
    subjects = [{"benchmarks": options.benchmarks, "probes": "item-completion"}]
    if options.tables:
        subjects.append({"tables": options.tables, "probes": ["row-completion", "last-digits"], "prefix_rows": 4})
    print("| Model | Subject | Probe | Hits | p | Verdict |\n|---|---|---|---|---|---|")
    for model, subject in product(options.model or MODELS, subjects):
        size = {"queries": options.queries} if options.queries else {}
        for each in prober.run_sync(prober.Audit(**subject, **size, models=f"hf/{model}", mode="base")).findings:
            hits, p_value = f"{each.hits or 0} of {each.outcomes.get('answered', 0)}", f"{each.p_value or 1:.2g}"
            print("", model, each.subject, each.probe, hits, p_value, each.verdict, "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
