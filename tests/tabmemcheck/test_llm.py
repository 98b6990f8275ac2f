import threading
from types import SimpleNamespace

import pytest

from prober.errors import ProberError, UsageError
from prober.sandbox import Sandbox, running_in_thread
from prober.tabmemcheck import llm
from prober.tabmemcheck.settings import config
from prober_providers.exchange import Reply, Request, turn_texts

HELLO = [{"role": "user", "content": "hello"}]


class Own(llm.LLM_Interface):
    def __init__(self, answer=str.upper):
        self.answer, self.calls = answer, []

    def completion(self, a, b, c, /):
        self.calls.append((a, b, c))
        return self.answer(a)

    def chat_completion(self, a, b, c, /):
        a[0]["content"] += "!"
        return self.completion(a[0]["content"], b, c)


def prompts(texts):
    return [Request(prompt=text, max_tokens=9) for text in texts]


@pytest.fixture
def url():
    with running_in_thread(Sandbox(lambda request: Reply(text=turn_texts(request)[-1].upper()))) as sandbox:
        yield sandbox.url


async def test_a_users_class_is_called_in_order_and_off_a_running_loop():
    threads = set()
    model = Own(lambda text: threads.add(threading.current_thread()) or text * 2)
    assert [reply.text for reply in llm.ask(model, prompts("abca"))] == ["aa", "bb", "cc", "aa"]
    assert model.calls == [(text, 0, 9) for text in "abca"]
    assert len(threads) == 1 and threading.current_thread() not in threads


def test_a_class_that_opts_in_is_called_at_once_and_heard_in_order():
    together, heard = threading.Barrier(3, timeout=20), []
    model = Own(lambda text: (together.wait(), text)[1])
    model.max_concurrency = 3
    llm.ask(model, prompts("abc"), on_reply=lambda at, reply: heard.append((at, reply.text)))
    assert heard == [(0, "a"), (1, "b"), (2, "c")]


def test_sleep_makes_calls_go_one_at_a_time():
    config.sleep, events = 0.001, []
    model = Own(lambda text: events.append(text) or text)
    model.max_concurrency = 3
    llm.ask(model, prompts("abc"), on_reply=lambda at, reply: events.append(at))
    assert events == ["a", 0, "b", 1, "c", 2]


def test_messages_are_plain_dicts_and_config_sets_the_arguments():
    config.temperature, config.max_tokens, model = 0.5, 7, Own()
    assert llm.send_chat_completion(model, HELLO) == "HELLO!"
    assert model.calls == [("hello!", 0.5, 7)]


def test_a_failed_call_is_retried_in_place_and_is_never_a_miss():
    model = Own({"a": "A", "c": "C"}.__getitem__)
    with pytest.warns(RuntimeWarning, match="1 of 3 queries got no reply.*KeyError"):
        assert llm.ask(model, prompts("abc")) == [Reply(text="A"), "error", Reply(text="C")]
    assert [call[0] for call in model.calls] == list("abbbc")


@pytest.mark.parametrize(
    ("model", "cause"), [(llm.LLM_Interface(), "define completion"), (Own(lambda text: None), "returned NoneType")]
)
def test_no_reply_at_all_is_an_error_with_the_cause(model, cause):
    with pytest.raises(ProberError, match=cause):
        llm.ask(model, prompts("ab"))


def test_an_error_in_the_callback_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        llm.ask(Own(), prompts("abc"), on_reply=lambda at, reply: 1 / 0)


def test_the_next_prompt_is_printed_once_and_stays_text(capsys):
    config.print_next_prompt = True
    llm.ask(Own(), prompts(["a\x1b[2j", "b"]))
    assert capsys.readouterr().out == "Prompt: a\\x1b[2j\nResponse: A\\x1b[2J\n"


def test_each_setup_function_reaches_its_provider(url, monkeypatch):
    for name in ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AZURE_OPENAI_ENDPOINT"):
        monkeypatch.setenv(name, url)
    monkeypatch.setenv("AZURE_OPENAI_KEY", "test-key")
    monkeypatch.setenv("AZURE_OPENAI_VERSION", "2024-02-01")
    for model in (
        llm.openai_setup("m", api_key="test-key", base_url=f"{url}/v1", timeout=30, max_retries=0),
        llm.openai_setup("m", azure=True),
        llm.gemini_setup("m", "test-key"),
        llm.claude_setup("m", "test-key"),
    ):
        assert (repr(model), model.chat_mode) == ("m", True)
        assert model.chat_completion(HELLO, 0, 20) == llm.send_chat_completion(model, HELLO) == "HELLO"


def test_a_name_is_an_openai_model_or_one_of_ours(url, monkeypatch, tmp_path):
    with pytest.raises(UsageError, match="Set OPENAI_API_KEY"):
        llm.as_llm("gpt-4")
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
    assert [llm.mode_of(name) for name in ("gpt-4", "org/model", "davinci-002")] == ["chat", "chat", "base"]
    assert [reply.text for reply in llm.ask("davinci-002", prompts("abc"))] == ["A", "B", "C"]
    (tmp_path / "text.txt").write_text("the quick brown fox")
    assert llm.send_completion(f"ngram/{tmp_path / 'text.txt'}", "the quick").startswith(" brown")


def test_a_client_argument_that_would_be_ignored_is_refused():
    with pytest.raises(UsageError, match="OpenAILLM"):
        llm.openai_setup("m", http_client=object())


def test_a_users_client_can_be_wrapped_as_a_chat_model():
    def create(prompt, **arguments):
        return SimpleNamespace(choices=[SimpleNamespace(text=f"{prompt} there\nmore")])

    base = llm.OpenAILLM(SimpleNamespace(completions=SimpleNamespace(create=create)), "davinci-002")
    wrapped = llm.ChatWrappedLLM(base, lambda messages: messages[0]["content"], ends_with="\n")
    assert (llm.mode_of(base), llm.send_chat_completion(wrapped, HELLO)) == ("base", "hello there")


def test_a_logging_task_keeps_every_call_across_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for texts in ("abcdefghijk", "l"):
        llm.set_logging_task("trial")
        llm.ask(Own(), prompts(texts))
    llm.set_logging_task(None)
    llm.send_completion(Own(), "unlogged")
    assert llm.read_chatlog("trial", min_files=13) == ([*"abcdefghijkl", None], [*"ABCDEFGHIJKL", None])


def test_pickles_are_never_opened(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "old-0.pkl").touch()
    with pytest.raises(UsageError, match="pickles"):
        llm.read_chatlog("old", root=tmp_path)
