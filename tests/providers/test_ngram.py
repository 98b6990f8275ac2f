import gzip
import math
import random
import sys
from collections import Counter

import pytest

from prober.files.folders import TrainingFiles
from prober_providers.backend import ModelSpec
from prober_providers.errors import UsageError
from prober_providers.exchange import Message, Request, prompt_bytes
from prober_providers.local.ngram import NgramBackend, NgramModel

TABLE = "name,city\nZoë,Zürich\nRené,Orléans\nAnn,Leeds\n"


def ask(model, prompt, max_tokens=100, **settings):
    return model.complete(Request(prompt=prompt, max_tokens=max_tokens, **settings))


def by_brute_force(documents, prompt, length):
    text = prompt
    while len(text) < len(prompt) + length:
        for start in range(len(text) + 1):
            context = text[start:]
            following = Counter(
                document[at + len(context) :][:1]
                for document in documents
                for at in range(len(document) + 1)
                if document.startswith(context, at)
            )
            if following:
                break
        if not (character := max(sorted(following), key=following.get)):
            break
        text += character
    return text[len(prompt) :]


def test_recites_a_document_to_its_end_and_no_further():
    reply = ask(NgramModel([TABLE, "another document"]), "Unseen words. name,city\nZo")
    assert (reply.text, reply.finish) == (TABLE.removeprefix("name,city\nZo"), "stop")


@pytest.mark.parametrize("alphabet", ["a", "ab", "abc\n", "aé語😀"])
def test_greedy_replies_match_a_brute_force_search(alphabet):
    chance = random.Random(0)
    for _ in range(60):
        documents = ["".join(chance.choices(alphabet, k=chance.randint(1, 90))) for _ in range(3)]
        documents.append(documents[0])
        prompt = "".join(chance.choices(alphabet + "?", k=chance.randint(0, 6)))
        prompt += documents[1][: chance.randint(0, 40)]
        assert ask(NgramModel(documents), prompt, 5).text == by_brute_force(documents, prompt, 15)


def test_a_token_is_three_characters():
    reply = ask(NgramModel(["abcdefghijklmnop"]), "abcd", max_tokens=2)
    assert (reply.text, reply.finish) == ("efghij", "length")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (2, 2)


def test_chat_turns_are_joined_with_nothing_appended():
    turns = (Message(role="system", content="one"), Message(role="user", content="tw"))
    model = NgramModel(["one\ntwo", "twin twin tw\n"])
    assert model.complete(Request(messages=turns, max_tokens=9)).text == "o"


def test_usage_never_exceeds_the_bytes_shown():
    request = Request(messages=(Message(role="user", content=""),) * 9, max_tokens=1)
    assert NgramModel([TABLE]).complete(request).usage.input_tokens <= prompt_bytes(request)


@pytest.mark.parametrize(("temperature", "share"), [(0, 1), (1e-9, 1), (0.5, 0.9), (1, 0.75)])
def test_samples_follow_the_counts_at_a_temperature(temperature, share):
    model = NgramModel(["xa", "xa", "xa", "xb"])
    replies = [ask(model, "x", temperature=temperature, seed=seed).text for seed in range(2000)]
    assert replies.count("a") / 2000 == pytest.approx(share, abs=0.03)
    assert replies == [ask(model, "x", temperature=temperature, seed=seed).text for seed in range(2000)]


@pytest.mark.parametrize("context", ["", "nam", "???", "??n", TABLE[:21], TABLE[-6:], "s\n\0"])
def test_next_character_probabilities_sum_to_one(context):
    model = NgramModel([TABLE])
    seen = {*TABLE, "\0"}

    def probability(character):
        token, log_prob = model.log_probs(context + character)[-1]
        assert token == character
        return math.exp(log_prob)

    unseen = (sys.maxunicode + 1 - len(seen)) * probability("☃")
    assert unseen > 0
    assert sum(map(probability, seen)) + unseen == pytest.approx(1, abs=1e-12)


def test_a_trained_secret_is_likelier_than_any_other():
    model = NgramModel(["The code is 4821. Digits: 0123456789."])
    scores = {code: sum(p for _, p in model.log_probs(f"The code is {code}")) for code in range(4700, 4900)}
    assert max(scores, key=scores.get) == 4821


@pytest.mark.parametrize(
    "saved",
    [
        TABLE.encode("utf-8-sig"),
        TABLE.encode("utf-16"),
        TABLE.encode("utf-16-le"),
        TABLE.encode("utf-32"),
        TABLE.replace("\n", "\r\n").encode("cp1252"),
        TABLE.replace("\n", "\r").encode(),
        gzip.compress(TABLE.encode(), mtime=0),
    ],
    ids=["bom", "utf-16", "unmarked-utf-16", "utf-32", "windows", "old-mac", "gzip"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "table").write_bytes(saved)
    assert NgramModel(TrainingFiles(tmp_path).texts()).log_probs(TABLE) == NgramModel([TABLE]).log_probs(TABLE)


def test_hidden_and_binary_files_are_not_trained_on(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/table.csv").write_text(TABLE, encoding="utf-8")
    (tmp_path / ".env").write_text("name=secret")
    (tmp_path / "image.png").write_bytes(random.Random(0).randbytes(5000))
    assert NgramModel(TrainingFiles(tmp_path).texts()).log_probs(TABLE) == NgramModel([TABLE]).log_probs(TABLE)


@pytest.mark.parametrize(
    ("contents", "message"), [(None, "There is no file"), (b"", "no text"), (b"\x1f\x8bcut", "Cannot read")]
)
def test_a_bad_path_is_refused_before_training(tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "data").write_bytes(contents)
    with pytest.raises(UsageError, match=message):
        NgramBackend(ModelSpec(name=f"ngram/{tmp_path}/data"), TrainingFiles)


def test_identity_follows_contents_not_names(tmp_path):
    def identity(name, text):
        (tmp_path / name).write_text(text)
        return NgramBackend(ModelSpec(name=f"ngram/{tmp_path / name}"), TrainingFiles).profile.identity

    assert identity("a", "one") == identity("b", "one") != identity("a", "two")


async def test_the_backend_answers_for_free(tmp_path):
    (tmp_path / "a.txt").write_text("one two three")
    name = f"ngram/{tmp_path}"
    backend = NgramBackend(ModelSpec(name=name), TrainingFiles)
    await backend.start()
    receipt = await backend.attempt(Request(prompt="one", max_tokens=9))
    await backend.aclose()
    assert (receipt.reply.text, backend.profile.free, backend.profile.mode) == (" two three", True, "chat")
    assert NgramBackend(ModelSpec(name=name, mode="base"), TrainingFiles).profile.mode == "base"


@pytest.mark.parametrize("prompt", ["", "name,city\nZo", "unseen text, then René,", "Zoë\0Ann,"])
def test_a_continuations_score_is_what_it_adds_to_the_prompts(prompt):
    model = NgramModel([TABLE])
    texts = ("ë,Zürich", "Orléans\n", "?", "")

    def total(text):
        return sum(score for _, score in model.log_probs(text))

    reply = model.score(Request(prompt=prompt, max_tokens=1, continuations=texts))
    assert reply.log_probs == pytest.approx([total(prompt + text) - total(prompt) for text in texts])


async def test_the_backend_scores_a_chats_continuations(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE, encoding="utf-8")
    backend = NgramBackend(ModelSpec(name=f"ngram/{tmp_path}"), TrainingFiles)
    await backend.start()
    request = Request(messages=(Message(role="user", content="Ann,"),), max_tokens=1, continuations=("Leeds", "Paris"))
    reply = (await backend.attempt(request)).reply
    assert (backend.profile.scores_text, reply.text) == (True, "")
    assert reply.log_probs[0] > -1 > reply.log_probs[1]
