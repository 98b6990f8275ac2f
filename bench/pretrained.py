"""What small pretrained models show on public benchmarks and tables. GPT-2 is older than the benchmarks.

python bench/pretrained.py FOLDER_OF_BENCHMARKS [--tables FOLDER] [--model NAME ...]
"""

import argparse
from pathlib import Path

import prober

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-360M")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", type=Path)
    parser.add_argument("--tables", type=Path, default=())
    parser.add_argument("--model", action="append")
    options = parser.parse_args()
    probes = ["item-completion", *(["row-completion", "last-digits"] if options.tables else [])]
    print("| Model | Subject | Probe | Hits | p | Verdict |\n|---|---|---|---|---|---|")
    for model in options.model or MODELS:
        subjects = {"benchmarks": options.benchmarks, "tables": options.tables}
        audit = prober.Audit(**subjects, models=f"hf/{model}", mode="base", probes=probes, prefix_rows=4)
        for each in prober.run_sync(audit).findings:
            hits, p_value = f"{each.hits or 0} of {each.outcomes.get('answered', 0)}", f"{each.p_value or 1:.2g}"
            print("", model, each.subject, each.probe, hits, p_value, each.verdict, "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
