"""A model with a tokenizer of its own, from a folder or the hub, and data as users have it."""

import json
import random
import re
import shutil

import pytest
import torch
import transformers

from tests.end_to_end.hub import Hub
from tests.services.worker.data.support import (
    PROSE,
    QWEN,
    save_tokenizer,
    with_marks,
    write_records,
)

QUICK = ("device=cpu", "precision=fp32", "threads=1")
NO_PYTHON = {"WEIGHPOINT_PYTHON": "/no/python"}


def conversations(count, seed=0):
    draw, words = random.Random(seed), PROSE.split()[:40]

    def say(role):
        return {"role": role, "content": " ".join(draw.choices(words, k=draw.randint(1, 5)))}

    return [[say(role) for role in ("user", "assistant") * (1 + i % 2)] for i in range(count)]


def save_model(folder, seed=0, **saving):
    torch.manual_seed(seed)
    sizes = {"n_layer": 2, "n_embd": 16, "n_head": 2, "n_positions": 256, "vocab_size": 512}
    still = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
    ends = {"bos_token_id": None, "eos_token_id": 0}
    config = transformers.GPT2Config(initializer_range=0.3, **sizes, **still, **ends)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder, **saving)
    return save_tokenizer(folder, "qwen")


@pytest.fixture
def tuning(weighpoint):
    """Its folder also has the model base/, and chat.jsonl."""
    save_model(weighpoint.folder / "base")
    write_records(weighpoint.folder / "chat.jsonl", [{"messages": m} for m in conversations(40)])
    return weighpoint


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = Hub()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    yield server
    server.close()


def loss_of_answers(folder, chats):
    """With each conversation alone, by transformers."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"return_assistant_tokens_mask": True, "return_tensors": "pt"}
    total = count = 0
    for messages in chats:
        given = tokenizer.apply_chat_template(messages, chat_template=with_marks(QWEN), **options)
        ids, mask = given["input_ids"], given["assistant_masks"]
        with torch.no_grad():
            total += model(ids, labels=ids.masked_fill(mask == 0, -100)).loss * mask.sum()
        count += mask.sum()
    return float(total / count)


@pytest.mark.parametrize("rows", ["data.pack=true", "data.pack=false", "bucketing.tokens=500"])
def test_losses_are_those_of_the_answers_with_each_example_alone(tuning, rows):
    held_out = conversations(7, seed=1)
    write_records(tuning.folder / "test.jsonl", [{"messages": each} for each in held_out])
    data = ("data.text=chat.jsonl", "data.validation=test.jsonl", rows)
    whole_epoch = ("epochs=2", "micro_batch=3", "step_every=40", "optimizer.lr=1e-2")
    tuning.run(
        "train", "model.path=base", "out=run", *data, *whole_epoch, *QUICK, "pipeline.stages=2"
    )
    first, last = tuning.metrics()
    before = loss_of_answers(tuning.folder / "base", conversations(40))
    assert first["loss"] == pytest.approx(before, rel=1e-5)
    after = loss_of_answers(tuning.folder / "run/model", held_out)
    assert last["val_loss"] == pytest.approx(after, rel=1e-5)
    assert after < loss_of_answers(tuning.folder / "base", held_out)


def test_tasks_with_buckets_start_from_one_model(tuning):
    held_out = conversations(7, seed=1)
    write_records(tuning.folder / "test.jsonl", [{"messages": each} for each in held_out])
    tasks = {name: {"components": [name, "body", name]} for name in ("one", "two")}
    data = ("data.text=chat.jsonl", "data.validation=test.jsonl", "bucketing.tokens=500")
    keys = (f"tasks={json.dumps(tasks)}", "steps=30", "optimizer.lr=1e-2")
    tuning.run("train", "model.path=base", "out=run", *data, *keys, *QUICK)
    for name in tasks:
        after = loss_of_answers(tuning.folder / "run/model" / name, held_out)
        assert tuning.metrics()[-1][f"val_loss/{name}"] == pytest.approx(after, rel=1e-5)
        assert after < loss_of_answers(tuning.folder / "base", held_out)


def test_a_name_and_a_file_are_enough_and_a_resume_keeps_its_commit(tuning, hub):
    sharded = save_model(tuning.folder / "sharded", max_shard_size="40KB")
    (sharded / "pytorch_model.bin").write_bytes(b"unused")
    commit = hub.push("some/model", sharded)
    words = ("train", "model.path=some/model", "data.text=chat.jsonl", "lr_schedule.type=constant")
    result = tuning.run(*words, *QUICK)
    assert "training: 36 examples" in result.stderr
    assert result.stderr.count("tokenizing") == 1
    assert "pytorch_model.bin" not in hub.downloads
    record = json.loads((tuning.folder / "runs/chat/job.json").read_text())
    assert (record["model.path"], record["model.revision"]) == ("some/model", commit)
    assert record["pipeline.stages"] == 1
    steps = len(tuning.metrics("runs/chat"))

    moved = hub.push("some/model", save_model(tuning.folder / "other", seed=1))
    tuning.run(*words, *QUICK, "epochs=4", env=NO_PYTHON)
    shutil.rmtree(tuning.folder / "hf")
    shutil.rmtree(tuning.folder / "cache")
    tuning.run(*words, *QUICK, "epochs=5")
    assert len(tuning.metrics("runs/chat")) == steps // 3 * 5
    refusal = tuning.run(*words, *QUICK, f"model.revision={moved}", status=1).stderr
    assert f"model.revision is {moved}, but was {commit}" in refusal
    assert moved in tuning.run("prepare", "model.path=some/model").stdout
    tuning.run("export", "runs/chat", "exported")
    assert (tuning.folder / "exported/chat_template.jinja").exists()


def test_a_rank_that_is_started_alone_keeps_its_commit_too(tuning, hub):
    commit = hub.push("some/model", tuning.folder / "base")
    job = ("job.yaml", "model={path: some/model}", "lr_schedule.type=constant")
    words = ("worker", *job, f"services={tuning.serve()[1]}")
    assert "training: 1 example" in tuning.run(*words).stderr
    hub.push("some/model", save_model(tuning.folder / "other", seed=1))
    assert "resuming from step 6" in tuning.run(*words, "steps=7").stderr
    by_commit = ("model.path=some/model", f"model.revision={commit}")
    offline = {"HF_HUB_OFFLINE": "1", "WEIGHPOINT_CACHE": "another"}
    assert commit in tuning.run("prepare", *by_commit, env=offline).stdout


def test_a_model_that_cannot_be_had_is_explained(tuning, hub):
    def refusal(*words, **environment):
        return tuning.run("prepare", *words, status=2, env=environment).stderr

    base = tuning.folder / "base"
    hub.push("some/gated", base)
    hub.gated.add("some/gated")
    assert "is gated" in refusal("model.path=some/gated")
    assert "has no revision 'v2'" in refusal("model.path=some/gated", "model.revision=v2")
    assert "neither a folder nor a model" in refusal("model.path=some/absent")
    assert "cannot be fetched" in refusal("model.path=some/absent", HF_HUB_OFFLINE="1")
    assert "no folder 'gpt2'" in refusal("model.path=gpt2")
    assert "$WEIGHPOINT_PYTHON" in refusal("model.path=some/absent", **NO_PYTHON)
    (base / "config.json").write_text('{"model_type": "t5"}')
    hub.push("some/t5", base)
    assert "model_type" in refusal("model.path=some/t5")
    assert "model.safetensors" not in hub.downloads


def test_ranks_tokenize_once_and_the_cache_follows_the_content(tuning):
    words = ("prepare", "model.path=base", "data.text=chat.jsonl")
    ranks = [tuning.start(*words) for _ in range(3)]
    assert sum("tokenizing" in tuning.finish(rank).stderr for rank in ranks) == 1
    shutil.copy(tuning.folder / "chat.jsonl", tuning.folder / "copy.jsonl")
    tuning.run(*words, "data.text=copy.jsonl", "model.context=100", env=NO_PYTHON)

    (entry,) = (tuning.folder / "cache").glob("*.tokens")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-1] + b"\1")
    tuning.run(*words)
    assert entry.read_bytes() == whole
    tuning.run(*words, "data.control_tokens=true", env=NO_PYTHON, status=2)
    with (tuning.folder / "chat.jsonl").open("a") as file:
        file.write("oops\n")
    assert "'chat.jsonl': line 41" in tuning.run(*words, status=2).stderr
    assert not list((tuning.folder / "cache").glob("*.partial"))


def test_a_token_file_stands_for_its_text_with_that_tokenizer_only(tuning):
    job = ("model.path=base", "model.context=32", "steps=3", *QUICK)
    tuning.run("prepare", *job, "data.text=text.txt", "--to", "text.tokens")
    tuning.run("train", *job, "data.text=text.txt", "out=raw", env=NO_PYTHON)
    tuning.run("train", *job, "data.text=text.tokens", "out=run", env=NO_PYTHON)
    losses = [[line["loss"] for line in tuning.metrics(out)] for out in ("raw", "run")]
    assert losses[0] == losses[1]

    assert "is a token file" in tuning.train("data.text=text.tokens", status=2).stderr
    onto_text = tuning.run("prepare", *job, "data.text=text.txt", "--to", "text.txt", status=2)
    assert "is not a token file" in onto_text.stderr
    save_tokenizer(tuning.folder / "base", "llama")
    refusal = tuning.run("train", *job, "data.text=text.tokens", status=2).stderr
    assert "another tokenizer" in refusal


def test_what_is_cut_short_is_reported(tuning):
    long = "stage " * 80
    pairs = [("a", "b"), ("a", long), ("a", long), (long, "b")]
    write_records(tuning.folder / "long.jsonl", [{"prompt": p, "completion": c} for p, c in pairs])
    words = ("model.path=base", "data.text=long.jsonl", "data.held_out=0", "model.context=64")
    assert "2 cut short, and 1 left out" in tuning.run("prepare", *words).stderr


def test_a_model_that_lost_its_tokenizer_is_not_trained_on_bytes(weighpoint):
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1)
    config.save_pretrained(weighpoint.folder / "bare")
    refusal = weighpoint.run("train", "model.path=bare", "data.text=text.txt", status=2).stderr
    assert "50257 tokens but no tokenizer.json" in refusal


def test_a_result_has_the_template_that_stood_in_and_its_base_commit(tuning, hub):
    base = save_tokenizer(tuning.folder / "base", "plain")
    (base / "chat_template.jinja").unlink()
    commit = hub.push("some/plain", base)
    job = ("model.path=some/plain", "data.text=chat.jsonl", "lora.rank=2", "steps=2", "out=run")
    tuning.run("train", *job, *QUICK)
    adapter = json.loads((tuning.folder / "run/model/adapter_config.json").read_text())
    assert (adapter["base_model_name_or_path"], adapter["revision"]) == ("some/plain", commit)
    hub.commits.clear()
    tuning.run("generate", "run", "Hi", "--chat", "--max-tokens", 2)
    tuning.run("export", "run", "merged", "--merge")
    for folder in ("run/model", "merged"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(tuning.folder / folder)
        question = [{"role": "user", "content": "Hi"}]
        text = tokenizer.apply_chat_template(question, add_generation_prompt=True, tokenize=False)
        assert text == "User: Hi\nAssistant:"


def test_a_file_of_keys_fine_tunes_as_the_same_words_do(tuning):
    (tuning.folder / "mine.yaml").write_text("model: {path: base}\ndata: {text: chat.jsonl}")
    tuning.run("train", "mine.yaml", "out=run", *QUICK)
    tuning.run("train", "model.path=base", "data.text=chat.jsonl", "out=words", *QUICK)
    filed, typed = (
        [(line["lr"], line["loss"]) for line in tuning.metrics(out, "statistics.jsonl")]
        for out in ("run", "words")
    )
    assert filed == typed
    assert filed[0][0] == 5e-5
    assert len(tuning.metrics("run", "epochs.jsonl")) == 3


@pytest.mark.parametrize("key", ["pipeline.replicas=2", "bucketing.tokens=256"])
def test_the_speed_counts_no_padding(tuning, key):
    job = ("model.path=base", "data.text=chat.jsonl", "out=run", "epochs=1", key, *QUICK)
    tokens = re.search(r"training: .* (\d+) tokens of which", tuning.run("train", *job).stderr)[1]
    counted = sum(line["tokens_per_second"] * line["seconds"] for line in tuning.metrics())
    assert counted == pytest.approx(int(tokens))


def test_records_that_are_left_out_are_reported_at_every_start(tuning):
    pairs = [{"prompt": "a", "completion": answer} for answer in ("b", "", "c")]
    write_records(tuning.folder / "gaps.jsonl", pairs)
    words = ("prepare", "model.path=base", "data.text=gaps.jsonl")
    note = "data.text: 1 example left out, with no answer (first at line 2)"
    assert tuning.run(*words).stderr.count(note) == 1
    assert note in tuning.run(*words, env=NO_PYTHON).stderr
    (notes,) = (tuning.folder / "cache").glob("*.notes")
    notes.unlink()
    assert note in tuning.run(*words).stderr


def test_an_adapter_knows_the_end_token_that_only_its_model_names(tuning):
    base = save_tokenizer(tuning.folder / "base", "plain")
    (base / "chat_template.jinja").unlink()
    (base / "tokenizer_config.json").write_text("{}")  # as GPT-2's is
    job = ("data.text=chat.jsonl", "steps=1", *QUICK)
    lora = ("lora.rank=2", "lora.targets=c_attn, c_fc")
    tuning.run("train", "model.path=base", *job, *lora, "out=run")
    adapter = json.loads((tuning.folder / "run/model/adapter_config.json").read_text())
    assert adapter["target_modules"] == ["c_attn", "c_fc"]
    tuning.run("export", "run", "merged", "--merge")
    question = ("Hi", "--chat", "--temperature=0", "--max-tokens=4")
    answers = {tuning.run("generate", model, *question).stdout for model in ("run", "merged")}
    assert len(answers) == 1
    tokenizer = transformers.AutoTokenizer.from_pretrained(tuning.folder / "run/model")
    assert tokenizer.eos_token == "<|endoftext|>"

    for path, advice in {"run": "'run/model'", "run/model": "--merge"}.items():
        assert advice in tuning.run("train", f"model.path={path}", *job, status=2).stderr
