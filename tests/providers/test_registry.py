import sys
from types import SimpleNamespace

import httpx
import pytest

from prober_providers.backend import Failure, ModelSpec, Remedy
from prober_providers.errors import UsageError
from prober_providers.exchange import Reply, Request
from prober_providers.http import Http
from prober_providers.registry import open_model, provider_names

REQUEST = Request(prompt="1,", max_tokens=5)
URL = "http://localhost/v1"


def opened(model, environ=None, handler=None, **options):
    return open_model(model, http=Http(httpx.MockTransport(handler), {}), environ=environ or {}, **options)


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"name": "gpt"}, "PROVIDER/NAME"),
        ({"name": "openai/"}, "PROVIDER/NAME"),
        ({"name": "opnai/m"}, "Did you mean 'openai'"),
        ({"name": "openai/m", "base_url": URL}, "Set OPENAI_API_KEY"),
        ({"name": "compatible/m"}, "--base-url"),
        ({"name": "compatible/m", "base_url": URL, "api_key_env": "MY_KEY"}, "Set MY_KEY"),
        ({"name": "openai/m", "api_key_env": "sk-pasted-by-mistake"}, "not hold a key"),
        ({"name": "anthropic/m", "mode": "base"}, "--mode chat"),
        ({"name": "openai/m", "protocol": "openai-chats"}, "Did you mean 'openai-chat'"),
        *[
            ({"name": "compatible/m", "base_url": url}, "http://")
            for url in ("localhost:8000", "ftp://localhost", "http://", "http://localhost:port", "http://[")
        ],
        *[
            ({"name": "openai/m", "extra_body": {field: 1}}, f"may not set {field}")
            for field in ("max_tokens", "max_completion_tokens", "n", "model", "messages", "prompt", "stream")
        ],
        ({"name": "openai/m", "extra_body": {"a": object()}}, "not JSON"),
    ],
)
def test_bad_settings_name_the_fix(settings, fix):
    with pytest.raises(UsageError, match=fix):
        opened(ModelSpec(**settings))


def test_identity_follows_what_changes_replies_and_not_the_key():
    def identity(environ=None, name="openai/m", **settings):
        return opened(ModelSpec(name=name, **settings), environ, need_key=False).profile.identity

    assert identity() == identity({"OPENAI_API_KEY": "another"})
    assert identity({"OPENAI_BASE_URL": URL + "/"}) == identity(base_url=URL)
    changes = [{}, {"name": "openai/n"}, {"base_url": URL}, {"mode": "base"}, {"extra_body": {"top_k": 1}}]
    assert len({identity(**change) for change in changes}) == len(changes)


async def test_credentials_in_a_url_are_sent_but_never_shown():
    def handler(request):
        return httpx.Response(401, text=f"{request.url} {request.headers['authorization']}")

    spec = ModelSpec(name="compatible/m", base_url="http://me:hunter2@localhost/v1?key=hunter3", mode="base")
    model = opened(spec, handler=handler)
    assert (model.profile.url, model.profile.free) == (URL, False)
    with pytest.raises(Failure, match=r"/v1/completions\?key=\[key\] Basic \[key\]"):
        await model.attempt(REQUEST)


def test_an_outside_package_adds_a_provider(tmp_path, monkeypatch):
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text(
        "[prober.providers]\nacme = acme_models:Model\nbroken = acme_models:Missing\n"
    )
    (tmp_path / "acme_models.py").write_text(
        "class Model:\n mode = 'base'\n def __init__(self, name): self.name = name\n"
        " async def generate(self, request): ...\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert {"acme", "anthropic", "compatible", "ngram", "openai"} <= set(provider_names())
    profile = opened(ModelSpec(name="acme/a/b")).profile
    assert (profile.name, profile.provider, profile.model, profile.mode) == (
        "acme/a/b",
        "acme",
        "a/b",
        "base",
    )
    with pytest.raises(UsageError, match="could not open broken/m"):
        opened(ModelSpec(name="broken/m"))


def own(result=None, **attributes):
    async def generate(request):
        if isinstance(result, Exception):
            raise result
        return result

    return opened(SimpleNamespace(**{"name": "mine", "mode": "base", "generate": generate, **attributes}))


def test_an_objects_replies_are_reused_only_under_a_revision():
    assert own().profile.identity is None
    assert own(revision="1").profile.identity == own(revision="1").profile.identity
    assert own(revision="1").profile.identity != own(revision="2").profile.identity


@pytest.mark.parametrize("attributes", [{"mode": "instruct"}, {"name": None}, {"generate": None}])
def test_an_object_that_is_no_model_is_refused(attributes):
    with pytest.raises(UsageError, match="mode"):
        own(**attributes)


@pytest.mark.parametrize(("given", "finish"), [("MAX_TOKENS", "length"), ("eos", "stop"), (None, "stop")])
async def test_an_objects_reply_is_normalised(given, finish):
    receipt = await own(Reply(text="a\ud83d", finish=given, usage={"tokens": 1})).attempt(REQUEST)
    assert receipt.reply == Reply(text="a\ufffd", finish=finish)


@pytest.mark.parametrize(
    ("result", "remedy"),
    [
        (TimeoutError(), Remedy.RETRY),
        (TypeError("no"), Remedy.STOP_MODEL),
        (NotImplementedError(), Remedy.STOP_MODEL),
        ("plain text", Remedy.STOP_MODEL),
        (Reply(text=None), Remedy.STOP_MODEL),
    ],
)
async def test_an_objects_faults_are_classified(result, remedy):
    with pytest.raises(Failure) as caught:
        await own(result).attempt(REQUEST)
    assert (caught.value.remedy, caught.value.maybe_billed) == (remedy, True)


SCORING = Request(prompt="1,", max_tokens=1, continuations=("a", "b"))


async def test_an_object_may_opt_in_to_scoring_text():
    model = own(Reply(text="", log_probs=[-1, -2.5]), scores_text=True)
    assert (own().profile.scores_text, model.profile.scores_text) == (False, True)
    assert (await model.attempt(SCORING)).reply.log_probs == (-1.0, -2.5)
    assert (await model.attempt(REQUEST)).reply.log_probs is None


@pytest.mark.parametrize("scores", [None, -1, [-1], [-1, float("nan")], [-1, float("-inf")], ["-1", "-2"], {-1, -2}])
async def test_an_object_that_scores_badly_is_stopped(scores):
    with pytest.raises(Failure, match="a finite number for each") as caught:
        await own(Reply(text="", log_probs=scores), scores_text=True).attempt(SCORING)
    assert caught.value.remedy is Remedy.STOP_MODEL


def test_hf_without_its_extra_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[hf\]'"):
        opened(ModelSpec(name="hf/some/model"))
