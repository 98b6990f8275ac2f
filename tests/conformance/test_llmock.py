"""Whole audits against llmock, a mock of the providers that was written by others."""

import pytest

from prober import Audit, Prober

QUERIES = 12


@pytest.fixture(
    params=[
        ("openai", "openai-chat"),
        ("openai", "openai-responses"),
        ("anthropic", "anthropic-messages"),
        ("gemini", "gemini"),
        ("together", "openai-chat"),
    ],
    ids="/".join,
)
def audit(request, llmock, table):
    provider, protocol = request.param
    name = f"{provider}/m"
    settings = {name: {"base_url": llmock.base_url(provider), "api_key_env": "KEY", "protocol": protocol}}

    async def run():
        async with Prober(environ={"KEY": "none", "GOOGLE_GENAI_API_VERSION": "v1beta"}) as prober:
            return await prober.run(
                Audit(tables=table, models=name, probes="row-completion", queries=QUERIES, model_settings=settings)
            )

    return run


async def test_an_audit_outlasts_throttling_and_server_errors(llmock, audit):
    llmock.rate_limit(times=2, retry_after=0.05).fail(500).fail(503).fail(529).delay(0.05).reply(
        "1,2.50,red\n", times=None
    )
    result = await audit()
    assert (result.status, result.findings[0].outcomes["answered"]) == ("complete", QUERIES)
    assert (len(llmock.requests), result.spend.retries) == (QUERIES + 5, 5)
    assert result.spend.input_tokens > 0 < result.spend.output_tokens
    llmock.assert_resilient()


async def test_an_overflow_fails_one_query_and_is_not_retried(llmock, audit):
    llmock.context_overflow()
    result = await audit()
    assert (result.findings[0].outcomes["error"], len(llmock.requests)) == (1, QUERIES)
    assert any("context_tokens" in notice.message for notice in result.notices)


async def test_a_bad_key_stops_the_model_without_clearing_it(llmock, audit):
    llmock.fail(401, times=None)
    result = await audit()
    assert (result.status, result.verdicts[0].verdict) == ("incomplete", "inconclusive")
    assert any("refused the key" in notice.message for notice in result.notices)
    llmock.assert_resilient()
