"""Leading a model up to a place in a conversation, with the record's own system turn, tools and earlier turns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from prober.files.chats import Chat, Turn
from prober.probes.prompts import Context, Prompter, token_bound
from prober.probes.text.continuation import fitted, tokens_needed, windows
from prober_providers.exchange import Message, Request

_LONGEST_START = 1200
"""Characters of a turn that a model may have to write before the place. A longer start is given to it."""
_GO_ON = Message(role="user", content="Go on.")


@dataclass(frozen=True)
class Spot:
    """A place in one of a chat's `targets`, by its offset in the chat's text."""

    chat: Chat
    at: int

    @property
    def turn(self) -> Turn:
        return next(turn for turn in self.chat.targets if turn.start <= self.at <= turn.end)

    @property
    def before(self) -> str:
        """All that the model may be shown, and so could copy."""
        return self.chat.text[: self.at].rstrip(" ")

    def ask(self, prompter: Prompter, context: Context, answer: str, number: int) -> Request | None:
        """A request for `answer`, which stands here, if one fits."""
        if not context.takes_turns(self.chat):
            return fitted(prompter, context, self._flattened(context), answer, number)[1]
        begun = self.chat.text[self.turn.start : self.at].rstrip(" ")
        given: tuple[Message, ...] = ()
        if begun and context.prefills and self._is_spoken:
            given, begun = (Message(role="assistant", content=begun),), ""
        elif len(begun) > _LONGEST_START:
            given, begun = (Message(role="assistant", content=begun), _GO_ON), ""
        return self._fitting(
            context, prompter.request("", context.cap(tokens_needed(begun + answer)), number=number), given
        )

    def scans(self, context: Context) -> Iterator[tuple[int, Request]]:
        """As `windows`, for the rest of the turn. Half of the model's window is left for the turns before it."""
        halved = replace(context, context_tokens=context.context_tokens and context.context_tokens // 2)
        for start, request in windows(self.chat.text[self.at : self.turn.end], halved):
            yield start, request if start else self.scoring(context, request)

    def scoring(self, context: Context, request: Request) -> Request:
        """The request, with its continuations to be scored at the start of the turn."""
        if (
            context.has_chat_template
            and context.takes_turns(self.chat)
            and (fitting := self._fitting(context, request))
        ):
            return fitting
        room = context.context_tokens and context.context_tokens - token_bound(request.continuations[-1]) - 8
        shown = self._flattened(context).encode(errors="replace")[-max(room or 0, bool(room)) :]
        return replace(request, prompt=shown.decode(errors="ignore"), messages=None)

    @property
    def _is_spoken(self) -> bool:
        """Whether the turn's text is just its content, with no reasoning or call."""
        return self.turn.messages[0].content == self.chat.text[self.turn.start : self.turn.end]

    def _flattened(self, context: Context) -> str:
        first = self.chat.turns[0]
        is_replaced = context.options.system_prompt is not None and first.messages[0].role == "system"
        return self.before[first.end + 1 :] if is_replaced else self.before

    def _fitting(self, context: Context, request: Request, given: tuple[Message, ...] = ()) -> Request | None:
        """The oldest exchanges are left out until it fits, and then the tools and the system turn."""
        shown = [each for turn in self.chat.turns if turn.end < self.turn.start for each in turn.messages]
        system, turns = ([each for each in shown if (each.role == "system") == side] for side in (True, False))
        if (own := context.options.system_prompt) is not None:
            system = [Message(role="system", content=own)] * bool(own)
        starts = [at for at, each in enumerate(turns) if each.role == "user" or not at]
        ways = [(system, self.chat.tools, at) for at in starts] + [(system, (), starts[-1]), ([], (), starts[-1])]
        requests = (replace(request, prompt=None, messages=(*a, *turns[at:], *given), tools=b) for a, b, at in ways)
        return next(filter(context.may_hold, requests), None)
