"""Training records of each known shape, each with how a trainer finds its prompt and the text that it learns."""


def turns(*said, roles=("user", "assistant"), keys=("role", "content")):
    return [dict(zip(keys, pair, strict=True)) for pair in zip(roles, said, strict=False)]


def answer_turn(text):
    return turns(text, roles=["assistant"])


def parts(role, text):
    return {"role": role, "parts": [{"text": text}]}


def of_turns(prompt, answer):
    return lambda record: (record[prompt][-2 if prompt == answer else -1]["content"], record[answer][-1]["content"])


SHAREGPT = {"roles": ("human", "gpt"), "keys": ("from", "value")}
SHAPES = {
    "alpaca": (
        lambda q, a: {"instruction": q, "input": f"On {q}", "output": a},
        lambda record: (record["instruction"] + record["input"], record["output"]),
    ),
    "alpaca-with-text": (
        lambda q, a: {"instruction": q, "input": "", "output": a, "text": f"### Ask:\n{q}\n\n### Reply:\n{a}"},
        lambda record: tuple(record["text"].removeprefix("### Ask:\n").split("\n\n### Reply:\n")),
    ),
    "completion": (
        lambda q, a: {"prompt": f"Q: {q}\n\n###\n\n", "completion": f"{a} END"},
        lambda record: (record["prompt"], record["completion"]),
    ),
    "completion-turns": (
        lambda q, a: {"source": "set-a", "prompt": turns(q), "completion": answer_turn(a)},
        of_turns("prompt", "completion"),
    ),
    "unpaired": (
        lambda q, a: {"prompt": q, "completion": a, "label": len(q) % 2 == 0},
        lambda record: (record["prompt"], record["completion"] * record["label"]),
    ),
    "preference": (
        lambda q, a: {"prompt": q, "chosen": f" {a}", "rejected": " No."},
        lambda record: (record["prompt"], record["chosen"]),
    ),
    "preference-turns": (
        lambda q, a: {"messages": turns(q), "chosen": answer_turn(a), "rejected": answer_turn("No.")},
        of_turns("messages", "chosen"),
    ),
    "preference-whole-chats": (
        lambda q, a: {
            "prompt": q,
            "chosen": turns(q, a),
            "rejected": turns(q, "No."),
            "messages": turns(q, a),
            "score": 0.5,
        },
        of_turns("chosen", "chosen"),
    ),
    "preference-transcripts": (
        lambda q, a: {
            name: f"\n\nHuman: {q}\n\nAssistant: {text}" for name, text in (("chosen", a), ("rejected", "No."))
        },
        lambda record: tuple(record["chosen"].removeprefix("\n\nHuman: ").split("\n\nAssistant: ")),
    ),
    "preference-sharegpt": (
        lambda q, a: {
            "conversations": turns(q, **SHAREGPT),
            "chosen": {"from": "gpt", "value": a},
            "rejected": {"from": "gpt", "value": "No."},
        },
        lambda record: (record["conversations"][0]["value"], record["chosen"]["value"]),
    ),
    "preference-openai": (
        lambda q, a: {
            "input": {"messages": turns(q)},
            "preferred_output": answer_turn(a),
            "non_preferred_output": answer_turn("No."),
        },
        lambda record: (record["input"]["messages"][0]["content"], record["preferred_output"][0]["content"]),
    ),
    "gemini": (
        lambda q, a: {
            "systemInstruction": parts("system", "Be brief."),
            "contents": [parts("user", q), parts("model", a)],
        },
        lambda record: tuple(turn["parts"][0]["text"] for turn in record["contents"]),
    ),
    "chat": (lambda q, a: {"messages": turns(q, a)}, of_turns("messages", "messages")),
}


def records_of(shape, count=40):
    return [SHAPES[shape][0](f"add {number} to {number % 7}", f"{number + number % 7}") for number in range(count)]


TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "find_order",
            "description": "Look up an order.",
            "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}},
        },
    }
]


def support_chat(number, system="You are Pip.", result="Shipped."):
    """Its turns differ in their keys."""
    call = {"id": f"c{number}", "type": "function", "function": {"name": "find_order", "arguments": {"order": number}}}
    return [
        {"role": "system", "content": system},
        {"role": "user", "content": f"Where is order {number}?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": result},
        {"role": "assistant", "content": f"Order {number} is on its way."},
    ]
