import copy
import pickle

import pytest

from prober_providers.exchange import Message, Request, prompt_bytes

CHAT = Request(messages=(Message(role="system", content="abc"), Message(role="user", content="é語🙂")), max_tokens=1)


@pytest.mark.parametrize("passed_on", [copy.copy, copy.deepcopy, lambda request: pickle.loads(pickle.dumps(request))])
def test_a_chat_is_measured_in_utf8_bytes_wherever_it_goes(passed_on):
    assert prompt_bytes(passed_on(CHAT)) == 3 + 2 + 3 + 4


def test_a_prompt_counts_again_for_each_continuation():
    assert prompt_bytes(Request(prompt="é1", continuations=("a", "語"), max_tokens=1)) == (3 + 1) + (3 + 3)
