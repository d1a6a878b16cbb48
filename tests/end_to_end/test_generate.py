"""`weighpoint generate`, against the greedy text of `transformers` and PEFT."""

import peft
import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from tests.services.worker.models.reference_models import disturb, load, make_model, trainable

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GREEDY = ["--temperature", 0, "--precision", "fp32"]


def greedy(model, tokens, count):
    return model.generate(torch.tensor([tokens]), max_new_tokens=count, do_sample=False)[
        0, len(tokens) :
    ].tolist()


def answer_input(weighpoint, data, *words, status=0):
    (weighpoint.folder / "input").write_bytes(data)
    with open(weighpoint.folder / "input") as file:
        return weighpoint.run("generate", *words, stdin=file, status=status)


@pytest.mark.parametrize("name", ["gpt2", "llama3", "qwen2"])
def test_a_model_and_an_adapter_write_what_transformers_does(weighpoint, name):
    model = make_model(name, weighpoint.folder / "start")
    model.generation_config.eos_token_id = None
    head = model.get_output_embeddings().weight.data
    head[:32] = head[127:] = 0  # so that it writes printable bytes
    model.save_pretrained(weighpoint.folder / "start")
    texts = []
    for folder in ("start", "adapter"):
        texts.append(bytes(greedy(model, list(b"Once upon"), 40)).decode() + "\n")
        result = weighpoint.run("generate", folder, "Once upon", *GREEDY, "--max-tokens", 40)
        assert result.stdout == texts[-1]
        if folder == "start":
            config = peft.LoraConfig(target_modules="all-linear", fan_in_fan_out=name == "gpt2")
            model = peft.get_peft_model(model, config).eval()
            disturb(trainable(model).values())
            model.save_pretrained(weighpoint.folder / "adapter")
    assert texts[0] != texts[1]


def test_a_run_writes_valid_text_by_its_seed(weighpoint):
    weighpoint.train()
    texts = [weighpoint.run("generate", "run", "the", "--seed", seed).stdout for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    assert "\ufffd" in texts[0] and "\x1b" not in texts[0]
    assert answer_input(weighpoint, b"\xef\xbb\xbfthe", "run", "--seed", 1).stdout == texts[0]
    narrowed = [["--top-k", 1], ["--top-p", 1e-9], ["--temperature", 0]]
    assert len({weighpoint.run("generate", "run", "the", *each).stdout for each in narrowed}) == 1

    for data, options, cause in [
        (b"", [], "the prompt is empty"),
        (b"caf\xe9", [], "not UTF-8"),
        (b"a\0b", [], "zero byte"),
        (b"a" * 17, [], "17 tokens, and the model takes 16"),
        (b"a", ["--chat"], "cannot chat"),
        (b"", ["--chat"], "cannot chat"),
        (b"a", ["--base", "run/model"], "--base is for an adapter"),
    ]:
        assert cause in answer_input(weighpoint, data, "run", *options, status=1).stderr
    assert "config.json" in weighpoint.run("generate", "./none", "a", status=1).stderr
    assert "--top-p" in weighpoint.run("generate", "run", "a", "--top-p", 2, status=2).stderr


def test_a_chat_applies_the_template_and_stops_at_the_end_token(weighpoint):
    folder = snapshot_download(CHAT_MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    model, tokenizer = load(folder), AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "system", "content": "Answer in one short sentence."}]
    questions = ["What is the capital of France?", "Repeat this: 東京 🙂"]
    expected = ""
    for question in questions:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        answer = greedy(model, prompt, 40)
        assert answer[-1] == tokenizer.eos_token_id
        messages.append({"role": "assistant", "content": tokenizer.decode(answer[:-1])})
        expected += messages[-1]["content"] + "\n"
    lines = "\r\n\r\n".join(questions).encode()
    result = answer_input(weighpoint, lines, folder, "--system", messages[0]["content"], *GREEDY)
    assert result.stdout == expected
