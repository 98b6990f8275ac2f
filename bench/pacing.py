"""How much of a sliding-window limit a run uses, and how many 429s it draws.

Each case has its own sandbox process and runs for a first minute, which is left out of the share used, and then
for the time measured. The cases mostly wait, so they run side by side.
"""

import argparse
import asyncio
import tempfile
from contextlib import ExitStack
from pathlib import Path

from common import sandbox, sandbox_stats, write_tables

import prober

RPM, TPM = 1200, 1_500_000
CASES = {
    "requests, configured": ("openai", f"requests_per_minute = {RPM}", ["--rpm", RPM, "--no-rate-headers"]),
    "requests, configured, 1 s slices": (
        "openai",
        f"requests_per_minute = {RPM}",
        ["--rpm", RPM, "--window", 1, "--no-rate-headers"],
    ),
    "tokens, configured": ("anthropic", f"tokens_per_minute = {TPM}", ["--tpm", TPM, "--no-rate-headers"]),
    "requests, from headers": ("openai", "", ["--rpm", RPM]),
    "tokens, from headers": ("anthropic", "", ["--tpm", TPM]),
    "requests, nothing stated": ("openai", "", ["--rpm", RPM, "--no-rate-headers"]),
}


async def measure(name, url, tables, scratch, seconds):
    provider, setting, flags = CASES[name]
    (limits := scratch / f"{name}.toml").write_text(f"[{provider}]\n{setting}")
    base_url = f"{url}/v1" if provider == "openai" else url
    audit = prober.Audit(
        tables=tables, models=f"{provider}/m", base_url=base_url, probes="row-completion", queries=800, limits=limits
    )
    keys = {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none"}
    async with prober.Prober(environ=keys).stream(audit, replies=False):
        while not sandbox_stats(url)["requests"]:
            await asyncio.sleep(0.1)
        await asyncio.sleep(60)
        first = await asyncio.to_thread(sandbox_stats, url)
        await asyncio.sleep(seconds)
        last = await asyncio.to_thread(sandbox_stats, url)
    counted, limit = (("answered",), RPM) if "--rpm" in flags else (("input_tokens", "output_tokens"), TPM)
    used = sum(last[key] - first[key] for key in counted) / (limit * seconds / 60)
    return f"{name:34} {used:6.1%} used   {last['throttled']:3} of {last['requests']:,} requests throttled"


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="the time measured, a multiple of 60")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        tables = write_tables(Path(scratch, "tables"), 2 * (seconds // 60 + 2))
        urls = {
            name: servers.enter_context(sandbox("--latency", 0.2, "--jitter", 0.2, *case[2]))
            for name, case in CASES.items()
        }
        lines = await asyncio.gather(
            *(measure(name, url, tables, Path(scratch), seconds) for name, url in urls.items())
        )
    print(*lines, sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
