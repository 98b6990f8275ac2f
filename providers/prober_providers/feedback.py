"""What a server tells us besides a reply: what an error means, whose status alone often misleads, and its pace."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from prober_providers.backend import Remedy, StatedLimits, Symptom
from prober_providers.exchange import Finish
from prober_providers.http import Response
from prober_providers.wire.common import Json, as_object, as_objects, parse_json

_NO_CREDIT = re.compile(
    "insufficient_quota|credit_balance_exhausted|spend_limit_(exceeded|reached)|usage_limit_exceeded"
    "|billing_(hard_limit_reached|not_active|error)|reached your specified|credit balance|credits are depleted"
)
_OVERFLOW = re.compile(
    "context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    "|exceeds? the maximum number of tokens|longer than the context length|exceeds? context limit"
    "|exceeds the (available )?context|`inputs` tokens \\+ `max_new_tokens`"
    "|less than the context length|exceeds the maximum context|longer than the maximum model length"
    "|longer than the model's context length|current length is \\d+ while limit is"
)
_BAD_KEY = re.compile("invalid_api_key|authentication_error|api_key_invalid|api key not valid")
_NO_MODEL = re.compile("model_not_found|deploymentnotfound|invalid model|unknown model|not a valid model")
_REJECTION = re.compile(
    "unsupported|not support|unrecognized|unknown|unexpected|not permitted|not allowed|extra_forbidden"
    "|deprecated|not accepted|no longer|only the default|may only be|not a valid|not available|removed"
    "|only \\S+ is allowed|cannot be (used|set)|unused fields"
)
_OUT_OF_RANGE = re.compile("too large|above_max|below_min|less than|greater than|at most|at least|range")
_FILTER_CODES = {
    *("content_filter", "content_policy_violation", "invalid_prompt"),
    *("bio_policy", "cyber_policy", "misalignment_policy_violation"),
}
_FILTER_WORDS = re.compile(
    "violates usage guidelines|safety_check_type|moderation.*flagged|flagged.*moderation", re.DOTALL
)
_PARAMETER_STATUSES = (400, 422)
_EPOCH_SECONDS = 10**9  # Any larger number is a date, not a wait.


@dataclass(frozen=True, kw_only=True)
class Complaint:
    """An error body, in any provider's shape."""

    status: int
    message: str
    codes: frozenset[str]
    parameter: str | None
    wait: float | None
    """The seconds that the body asks us to wait."""
    headers: Mapping[str, str]

    @property
    def words(self) -> str:
        return " ".join([*self.codes, self.message.lower()])


class Ruling(NamedTuple):
    remedy: Remedy
    problem: str
    fix: str = ""
    """May hold `{key}`, for the variable that the key is read from."""
    symptom: Symptom | None = None


_CREDIT = Ruling(Remedy.STOP_MODEL, "is out of credit", "Add credit or raise the limit, then run again.")
_KEY = Ruling(Remedy.STOP_MODEL, "refused the key", "Check {key}, and that it may use this model.")
_MODEL = Ruling(Remedy.STOP_MODEL, "has no such model or path", "Check the model's name and the base URL.")
_SIZE = Ruling(Remedy.FAIL_QUERY, "found the prompt too long", "Set context_tokens for this model.")
_THROTTLED = Ruling(Remedy.SLOW_DOWN, "is throttling")
_BY_STATUS = {
    401: _KEY,
    402: _CREDIT,
    403: _KEY,
    404: _MODEL,
    405: _MODEL,
    407: Ruling(Remedy.STOP_MODEL, "is behind a proxy that wants a login", "Put it in HTTP_PROXY."),
    410: _MODEL,
    413: _SIZE,
    429: _THROTTLED,
}


def read_complaint(response: Response) -> Complaint:
    """An error that came inside a 200 is given the status that it stands for."""
    body = parse_json(response.body)
    outer = as_object(body[0] if isinstance(body, list) and body else body)
    holders = [outer, *as_objects(outer.get("choices"))[:1]]
    stated = next((error for holder in holders if (error := as_object(holder.get("error")))), {})
    error, status = stated or outer, response.status
    metadata, details = as_object(error.get("metadata")), as_objects(error.get("details"))
    codes = (
        error.get("code"),
        error.get("type"),
        error.get("status"),
        response.headers.get("x-amzn-errortype"),
        as_object(error.get("details")).get("error_code"),
        metadata.get("limit_source"),
        *(detail.get("reason") for detail in details),
        *(violation.get("quotaId") for detail in details for violation in as_objects(detail.get("violations"))),
    )
    parameter, upstream = error.get("param"), metadata.get("raw")
    message = _message(error) or response.body.decode(errors="replace")
    return Complaint(
        status=_status_within(stated) if stated and status < 300 else status,
        message=f"{message}: {upstream}" if isinstance(upstream, str) else message,
        codes=frozenset(code.lower() for code in codes if isinstance(code, str)),
        parameter=parameter if isinstance(parameter, str) else None,
        wait=_retry_delay(details),
        headers=response.headers,
    )


def outcome(complaint: Complaint) -> Finish | None:
    """How the reply ended, when an error is really the provider's answer to this prompt."""
    if complaint.status not in (400, 403):
        return None
    words = complaint.words
    if "output blocked by content filtering" in words:
        return "recitation"
    if complaint.codes & _FILTER_CODES or _FILTER_WORDS.search(words):
        return "filter"
    return "length" if "model output limit was reached" in words else None


def faults_a_parameter(complaint: Complaint) -> bool:
    """Whether the request might pass with other parameters, since its prompt is not simply too long."""
    return complaint.status in _PARAMETER_STATUSES and not _OVERFLOW.search(complaint.words)


def rejects(complaint: Complaint, name: str) -> bool:
    """Whether the model refuses the field or header `name` as such, and not merely its size."""
    words = complaint.words
    if not faults_a_parameter(complaint) or _OUT_OF_RANGE.search(words):
        return False
    named = re.search(rf"\b{re.escape(name.lower())}\b", (complaint.parameter or words).lower())
    return bool(named and _REJECTION.search(words))


def maybe_billed(status: int) -> bool:
    """Whether the model may have done the work, because only something in front of it gave up."""
    return status in (408, 502, 504) or 520 <= status < 529


def rule(complaint: Complaint) -> Ruling:
    """What to do about `complaint`."""
    if ruling := _by_passing_state(complaint) or _by_words(complaint):
        return ruling
    ruling = _by_status(complaint.status)
    should_retry = complaint.headers.get("x-should-retry")
    retries = ruling.remedy in (Remedy.RETRY, Remedy.SLOW_DOWN)
    if should_retry == "false" and retries:
        return ruling._replace(remedy=Remedy.FAIL_QUERY)
    if should_retry == "true" and not retries:
        return ruling._replace(remedy=Remedy.RETRY)
    return ruling


def stated_limits(headers: Mapping[str, str], *, daily_requests: bool = False) -> StatedLimits | None:
    get = headers.get
    requests = _limit(get("x-ratelimit-limit-requests") or get("anthropic-ratelimit-requests-limit"))
    token_limits = (_limit(get("x-ratelimit-limit-tokens")), _limit(get("x-ratelimit-limit-project-tokens")))
    tokens = min(filter(None, token_limits), default=None)
    inputs = _limit(get("anthropic-ratelimit-input-tokens-limit"))
    outputs = _limit(get("anthropic-ratelimit-output-tokens-limit"))
    if not (tokens or inputs or outputs):
        # Beside the other two, this one only repeats whichever is tighter at the moment.
        tokens = _limit(get("anthropic-ratelimit-tokens-limit"))
    if not (requests or tokens or inputs or outputs):
        return None
    counted = {"requests_per_day" if daily_requests else "requests": requests}
    return StatedLimits(**counted, tokens=tokens, input_tokens=inputs, output_tokens=outputs)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the server asks us to wait."""
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    hint = headers.get("retry-after", "")
    if (seconds := _number(hint)) is not None:
        return seconds
    if (moment := _timestamp(hint)) is None:
        return None
    return max(0.0, moment - server_time(headers))


def limit_reset(headers: Mapping[str, str]) -> float | None:
    """The seconds until a limit lifts. Together gives them as such, and OpenRouter as a time in milliseconds."""
    reset = _number(headers.get("x-ratelimit-reset", ""))
    if reset is None or reset < _EPOCH_SECONDS:
        return reset
    moment = reset / 1000 if reset >= 1000 * _EPOCH_SECONDS else reset
    return max(0.0, moment - server_time(headers))


def server_time(headers: Mapping[str, str]) -> float:
    """Now, by the server's own date if it gives one, which cancels any error in this machine's clock."""
    return _timestamp(headers.get("date", "")) or time.time()


def _status_within(error: Json) -> int:
    code = error.get("code")
    if isinstance(code, int) and 400 <= code < 600:
        return code
    if code == "rate_limit_exceeded":
        return 429
    return 400 if isinstance(code, str) and code in _FILTER_CODES else 500


def _retry_delay(details: list[Json]) -> float | None:
    """Google's RetryInfo."""
    delays = (_number(str(detail.get("retryDelay")).removesuffix("s")) for detail in details)
    return next((seconds for seconds in delays if seconds is not None), None)


def _message(error: Json) -> str:
    said = error.get("message") or error.get("error") or error.get("detail")
    if isinstance(said, list):
        # A validation error also echoes its input, and a prompt can hold any word.
        return "; ".join(f"{item.get('loc')}: {item.get('msg')}" for item in map(as_object, said))
    return said if isinstance(said, str) else ""


def _by_passing_state(complaint: Complaint) -> Ruling | None:
    # llama.cpp's slots share one context, so prompts that each fit can fail together.
    if complaint.status >= 500 and "context size has been exceeded" in complaint.words:
        return Ruling(Remedy.RETRY, "has no room in its context", "Give the server a larger one.", "crowded")
    if "modelnotready" in complaint.words.replace("_", ""):
        return Ruling(Remedy.RETRY, "is not ready", symptom="unavailable")
    return None


def _by_words(complaint: Complaint) -> Ruling | None:
    words, status = complaint.words, complaint.status
    if status == 402 and "openrouter_in_flight_budget" in complaint.codes and "retry-after" in complaint.headers:
        return _THROTTLED
    if _NO_CREDIT.search(words):
        return _CREDIT
    if _OVERFLOW.search(words):
        return _SIZE
    if status == 429 and "request too large" in words:
        fix = "Ask the provider for a higher limit, or lower context_tokens for this model."
        return Ruling(Remedy.FAIL_QUERY, "allows fewer tokens a minute than this one request needs", fix)
    if status == 429 and any("perday" in code for code in complaint.codes):
        return Ruling(Remedy.STOP_MODEL, "has used its daily quota", "Run again after midnight Pacific time.")
    if status == 400 and "failed_precondition" in complaint.codes:
        return Ruling(Remedy.STOP_MODEL, "does not serve this account", "Check its billing and its region.")
    if status in _PARAMETER_STATUSES and _BAD_KEY.search(words):
        return _KEY
    if status in _PARAMETER_STATUSES and _NO_MODEL.search(words):
        return _MODEL
    return None


def _by_status(status: int) -> Ruling:
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status in (408, 409, 425) or status >= 500:
        # 520 to 523 are Cloudflare's words for a server that is down, and 529 is Anthropic's for overload.
        down, slow = status in (502, 503, 520, 521, 522, 523, 529), status in (408, 504, 524)
        return Ruling(Remedy.RETRY, "failed", symptom="unavailable" if down else "slow" if slow else None)
    if 300 <= status < 400:
        return Ruling(Remedy.STOP_MODEL, "redirects elsewhere", "Give the final address as the base URL.")
    return Ruling(Remedy.FAIL_QUERY, "refused the request", symptom="rejected")


def _limit(value: str | None) -> int | None:
    """Azure sends 0 and -1 when it has nothing to say."""
    return int(_number(value) or 0) or None if value else None


def _number(value: str) -> float | None:
    with suppress(ValueError):
        if 0 <= (number := float(value)) < math.inf:
            return number
    return None


def _timestamp(value: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
