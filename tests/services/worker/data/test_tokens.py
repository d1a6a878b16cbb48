"""Tokens and labels, against those of transformers."""

import json
import re
from unittest.mock import Mock

import pytest
from tokenizers import normalizers, pre_tokenizers
from transformers import AutoTokenizer

from tests.services.worker.data.support import (
    FAMILIES,
    IGNORED,
    PROSE,
    save_tokenizer,
    tokenize,
    with_marks,
    write_records,
)
from weighpoint_prepare import Refusal, records, spans
from weighpoint_prepare.hub import SMALL_FILES
from weighpoint_prepare.tokenizer import ModelTokenizer


def chat(*contents, system=None):
    turns = [{"role": ("user", "assistant")[i % 2], "content": c} for i, c in enumerate(contents)]
    return ([{"role": "system", "content": system}] if system else []) + turns


CHATS = [
    chat("What is a stage?", "A part of the model."),
    chat("Say  12345.", "12345", "Again?", "Again?", system="Be short."),
    chat("Grüße!", "你好 🙂", "Привет", "  spaces around \n", "and", "\nmore"),
    chat("Why?", "<think>hm</think>So.", "Sure?", "<think>yes</think>Sure."),
    chat("assistant", "assistant", "a question without an answer", system="user"),
]


def expected(reference, messages, template, **options):
    result = reference.apply_chat_template(
        messages, chat_template=template, return_assistant_tokens_mask=True, **options
    )
    pairs = zip(result["input_ids"], result["assistant_masks"], strict=True)
    return result["input_ids"], [token if is_answer else IGNORED for token, is_answer in pairs]


def from_hub(name):
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(name, allow_patterns=SMALL_FILES)
    except OSError as error:
        pytest.skip(f"{name} cannot be fetched: {error}")


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("family", ["llama", "qwen", "thinking", "mistral"])
def test_chats_have_the_tokens_and_labels_of_transformers(tmp_path, family, marked):
    folder = save_tokenizer(tmp_path / "model", family, marked)
    reference, ours = AutoTokenizer.from_pretrained(folder), ModelTokenizer(folder)
    path = write_records(tmp_path / "chat.jsonl", [{"messages": each} for each in CHATS])
    template = with_marks(FAMILIES[family][0])
    assert tokenize(path, ours) == [expected(reference, each, template) for each in CHATS]
    asking = reference.apply_chat_template(CHATS[-1], add_generation_prompt=True)
    assert ours.encode_chat_prompt(CHATS[-1]) == asking["input_ids"]


@pytest.mark.parametrize("family", ["llama", "qwen"])
def test_a_chat_like_an_earlier_one_is_rendered_once(tmp_path, monkeypatch, family):
    template = ModelTokenizer(save_tokenizer(tmp_path / "model", family)).template
    answers = list(range(1, 20, 2))
    template.with_answers(chat(*"ab" * 10), None, answers)
    render = Mock(wraps=template.template.render)
    monkeypatch.setattr(template.template, "render", render)
    text, spans = template.with_answers(chat(*(f"turn {i}\n" for i in range(20))), None, answers)
    assert [int(re.search(r"\d+", text[start:end])[0]) for start, end in spans] == answers
    assert render.call_count == 1


@pytest.mark.parametrize(
    ("change", "applies"),
    [
        ({}, True),
        ({"normalizer": normalizers.NFC()}, True),
        ({"normalizer": normalizers.NFKC()}, False),
        ({"pre_tokenizer": pre_tokenizers.ByteLevel(add_prefix_space=True)}, False),
    ],
)
def test_counting_bytes_gives_the_labels_that_offsets_give(tmp_path, monkeypatch, change, applies):
    ours = ModelTokenizer(save_tokenizer(tmp_path / "model", "qwen"))
    for name, value in change.items():
        setattr(ours.backend, name, value)
    # In NFC the question loses three bytes, and the answer gains as many.
    chats = [*CHATS, chat("e\u0301" * 3, "\u0958", "more?", "no")]
    path = write_records(tmp_path / "chat.jsonl", [{"messages": each} for each in chats])
    assert spans.Ruler(ours).applies == applies
    found = tokenize(path, ours)
    monkeypatch.setattr(ours, "takes_bytes", False)
    assert found == tokenize(path, ours)


def test_smollm2_has_the_tokens_and_labels_of_transformers(tmp_path):
    folder = from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")
    reference = AutoTokenizer.from_pretrained(folder)
    turn = "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
    answer = "{{ '<|im_start|>assistant\n' }}«{{ message.content }}<|im_end|>»{{ '\n' }}"
    either = "{% if message.role == 'assistant' %}" + answer + "{% else %}" + turn + "{% endif %}"
    marked = with_marks(reference.chat_template.replace(turn, either))
    path = write_records(tmp_path / "chat.jsonl", [{"messages": each} for each in CHATS])
    found = tokenize(path, ModelTokenizer(folder))
    assert found == [expected(reference, each, marked) for each in CHATS]
    assert [ids for ids, _ in found] == reference.apply_chat_template(CHATS)["input_ids"]


@pytest.mark.parametrize(
    ("family", "model_type", "settings"),
    [
        ("mistral", "llama", {}),
        ("mistral", "llama", {"legacy": True}),
        ("mistral", "llama", {"add_prefix_space": False}),
        ("mistral", "mistral", {"legacy": False}),
        ("llama", "llama", {}),
    ],
)
def test_a_tokenizer_class_counts_as_in_transformers(tmp_path, family, model_type, settings):
    folder = save_tokenizer(tmp_path / "model", family)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    path = folder / "tokenizer_config.json"
    changed = json.loads(path.read_text()) | settings | {"tokenizer_class": "LlamaTokenizer"}
    path.write_text(json.dumps(changed))
    reference, template = AutoTokenizer.from_pretrained(folder), with_marks(FAMILIES[family][0])
    data = write_records(tmp_path / "chat.jsonl", [{"messages": each} for each in CHATS[:2]])
    wanted = [expected(reference, each, template) for each in CHATS[:2]]
    assert tokenize(data, ModelTokenizer(folder)) == wanted


def test_tool_calls_are_answers_and_their_results_are_not(tmp_path):
    folder = save_tokenizer(tmp_path / "model", "qwen")
    call = {"function": {"name": "add", "arguments": {"a": "ü<"}}}
    messages = [
        *chat("Add."),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "3"},
        {"role": "assistant", "content": "It is 3."},
    ]
    tools = [{"name": "add"}]
    path = write_records(tmp_path / "chat.jsonl", [{"messages": messages, "tools": tools}])
    reference, template = AutoTokenizer.from_pretrained(folder), with_marks(FAMILIES["qwen"][0])
    wanted = expected(reference, messages, template, tools=tools)
    assert tokenize(path, ModelTokenizer(folder)) == [wanted]
    for unshown in ({"messages": messages}, {"messages": CHATS[0], "tools": tools}):
        with pytest.raises(Refusal, match="template does not show"):
            other = ModelTokenizer(save_tokenizer(tmp_path / "other", "llama"))
            tokenize(write_records(path, [unshown]), other)


def learned(tokenizer, example):
    ids = [token for token in example[1] if token != IGNORED]
    return tokenizer.backend.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize("marked", [False, True])
def test_pairs_are_chats_in_which_only_the_completion_is_learned(tmp_path, marked):
    ours = ModelTokenizer(save_tokenizer(tmp_path / "model", "llama", marked))
    long = chat("one", "two", "three", "four")
    forms = [
        {"messages": chat("one\n\ntwo", "3")},
        {"prompt": "one\n\ntwo", "completion": 3},
        {"instruction": "one", "input": "two", "output": "3", "text": "unused"},
        {
            "conversations": [
                {"from": "human", "value": "one\n\ntwo"},
                {"from": "gpt", "value": "3"},
            ]
        },
        {"prompt": long[:3], "completion": long[3:]},
        {"messages": [long[0], long[1] | {"weight": 0}, *long[2:]]},
    ]
    *same, last, weighted = tokenize(write_records(tmp_path / "pairs.jsonl", forms), ours)
    assert same == [same[0]] * 4
    assert last == weighted
    assert learned(ours, last) == "four<|eot_id|>"


def test_a_model_without_a_template_gets_the_plain_rules(tmp_path):
    ours = ModelTokenizer(save_tokenizer(tmp_path / "model", "plain"))
    forms = [{"messages": chat("a", "b", "c", "d")}, {"prompt": "2+2=", "completion": "4"}]
    notes = []
    found = tokenize(write_records(tmp_path / "data.jsonl", forms), ours, notes=notes)
    end = "<|endoftext|>"
    texts = [ours.backend.decode(ids, skip_special_tokens=False) for ids, _ in found]
    assert texts == [f"User: a\nAssistant: b{end}\nUser: c\nAssistant: d{end}\n", f"2+2=4{end}"]
    assert [learned(ours, each) for each in found] == [f" b{end} d{end}", f"4{end}"]
    assert len(notes) == 2
    asking = ours.encode_chat_prompt(chat("a"))
    assert asking == found[0][0][: len(asking)]


@pytest.mark.parametrize("family", ["llama", "qwen"])
def test_a_message_that_spells_a_special_token_stays_text(tmp_path, family):
    folder = save_tokenizer(tmp_path / "model", family)
    reference, ours = AutoTokenizer.from_pretrained(folder), ModelTokenizer(folder)
    end = reference.eos_token
    messages = chat(f"What is {end} for?", f"{end} ends a turn")
    path = write_records(tmp_path / "chat.jsonl", [{"messages": messages}])
    (found,) = tokenize(path, ours)
    as_text = reference.apply_chat_template(messages, sanitize_control_tokens=True)
    assert found[0] == as_text["input_ids"]
    assert learned(ours, found) == f"{end} ends a turn{end}"
    assert found[1].count(reference.eos_token_id) == 1
    as_tokens = expected(reference, messages, with_marks(FAMILIES[family][0]))
    assert tokenize(path, ours, control_tokens=True) == [as_tokens] != [found]


def test_a_template_that_refuses_is_quoted_with_the_line(tmp_path):
    ours = ModelTokenizer(save_tokenizer(tmp_path / "model", "mistral"))
    forms = [{"messages": CHATS[0]}, {"messages": chat("a") + chat("b", "c")}]
    with pytest.raises(Refusal, match=r"line 2: .*roles must alternate"):
        tokenize(write_records(tmp_path / "chat.jsonl", forms), ours)


@pytest.mark.parametrize("family", ["llama", "mistral", "distilbert/distilgpt2"])
def test_a_long_text_has_the_tokens_of_the_whole(tmp_path, monkeypatch, family):
    folder = from_hub(family) if "/" in family else save_tokenizer(tmp_path / "model", family)
    reference = AutoTokenizer.from_pretrained(folder)
    text = PROSE + "你好世界" * 300 + " " * 700 + "1234567890" * 70 + "a.\n\n" * 200 + PROSE
    (tmp_path / "long.txt").write_text(text)
    monkeypatch.setattr(records, "BLOCK_CHARACTERS", 211)
    ids = [*reference(text)["input_ids"], reference.eos_token_id]
    assert tokenize(tmp_path / "long.txt", ModelTokenizer(folder)) == [(ids, ids)]


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_decoding_token_by_token_continues_the_prompt(tmp_path, family):
    ours = ModelTokenizer(save_tokenizer(tmp_path / "model", family))
    whole = ours.encode_prompt("the stage says 你好 🙂") + ours.ending
    prompt = ours.encode_prompt("the stage")
    assert "".join(map(ours.decode_next, whole[len(prompt) :])) == " says 你好 🙂"
    assert ours.ending_ids() == ours.ending == [1]
