"""Tokenizers in the style of several families, and the helper's tokens as lists."""

import functools
import io
import json
from array import array
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

from weighpoint_prepare import runs
from weighpoint_prepare.encoding import encode_file
from weighpoint_prepare.records import Source

ROOT = Path(__file__).resolve().parents[4]
IGNORED = -100  # transformers' label for no loss
PROSE = (ROOT / "docs/pipeline.md").read_text() + "Grüße, 你好，世界。 Привет! مرحبا 🙂\n"  # noqa: RUF001
WORDS = r" ?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"

# « and » stand where a template with generation marks has them.
LLAMA = (
    "{{ bos_token }}{% for m in messages %}"
    "{{ '<|start_header_id|>' + m.role + '<|end_header_id|>\\n\\n' }}"
    "{% if m.role == 'assistant' %}«{{ m.content | trim }}<|eot_id|>»"
    "{% else %}{{ m.content | trim }}<|eot_id|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}"
    "{{ '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}{% endif %}"
)
QWEN = (
    "{% if tools or messages[0].role != 'system' %}{{ '<|im_start|>system\\nBe useful.' }}"
    "{% for tool in tools or [] %}{{ '\\n' + tool | tojson }}{% endfor %}{{ '<|im_end|>\\n' }}"
    "{% endif %}{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}"
    "{% if m.role == 'assistant' %}«{{ m.content }}{% for call in m.tool_calls %}"
    "<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>»"
    "{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
# Only the last answer shows its thoughts.
THINKING = QWEN.replace(
    "«{{ m.content }}", "«{{ m.content if loop.last else m.content.split('</think>')[-1] }}"
)
# The system message goes with the last question.
MISTRAL = (
    "{% set turns = messages | rejectattr('role', 'eq', 'system') | list %}"
    "{% set system = messages[0].content + '\\n\\n' if messages[0].role == 'system' else '' %}"
    "{{ bos_token }}{% for m in turns %}"
    "{% if (m.role == 'user') != (loop.index0 is even) %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}"
    "{% if m.role == 'user' %}[INST] {{ system if loop.last }}{{ m.content }}[/INST]"
    "{% else %}«{{ ' ' + m.content | trim + eos_token }}»{% endif %}{% endfor %}"
)
CHATML = (None, "<|im_end|>", ["<|im_start|>"])
# The template, and the first, the last and the other special tokens.
FAMILIES = {
    "llama": (
        LLAMA,
        "<|begin_of_text|>",
        "<|eot_id|>",
        ["<|start_header_id|>", "<|end_header_id|>"],
    ),
    "qwen": (QWEN, *CHATML),
    "thinking": (THINKING, *CHATML),
    "mistral": (MISTRAL, "<s>", "</s>", ["[INST]", "[/INST]"]),
    "plain": (None, None, "<|endoftext|>", []),
}


def with_marks(template, marked=True):
    marks = ("{% generation %}", "{% endgeneration %}") if marked else ("", "")
    return template.replace("«", marks[0]).replace("»", marks[1])


@functools.cache
def train_tokenizer(family):
    _, first, last, others = FAMILIES[family]
    specials = [token for token in (first, last, *others) if token]
    tokenizer = Tokenizer(models.BPE())
    alphabet = splitters.ByteLevel.alphabet()
    if family == "mistral":  # as SentencePiece's are converted: a space before every text
        alphabet = []
        tokenizer.pre_tokenizer = splitters.Metaspace()
    else:
        bytes_only = splitters.ByteLevel(add_prefix_space=False, use_regex=False)
        words = splitters.Split(Regex(WORDS), "isolated")
        tokenizer.pre_tokenizer = splitters.Sequence([words, bytes_only])
        tokenizer.decoder = decoders.ByteLevel()
    options = {"special_tokens": specials, "initial_alphabet": alphabet, "show_progress": False}
    tokenizer.train_from_iterator([PROSE], trainers.BpeTrainer(vocab_size=500, **options))
    if family == "mistral":
        tokenizer.pre_tokenizer = None
        spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(spaces)
        tokenizer.decoder = decoders.Metaspace()
    if first:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{first} $A", special_tokens=[(first, 0)]
        )
    return tokenizer


def save_tokenizer(folder, family, marked=False):
    template, first, last, _ = FAMILIES[family]
    folder.mkdir(exist_ok=True)
    train_tokenizer(family).save(str(folder / "tokenizer.json"))
    settings = {"bos_token": first, "eos_token": last, "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    if template:
        (folder / "chat_template.jinja").write_text(with_marks(template, marked))
    return folder


def write_records(path, records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))
    return path


def as_examples(words):
    """For each example, its tokens and its labels."""
    examples = []
    for word in words:
        if word & runs.FIRST:
            examples.append(([], []))
        token = word & (runs.NO_LOSS - 1)
        examples[-1][0].append(token)
        examples[-1][1].append(IGNORED if word & runs.NO_LOSS else token)
    return examples


def tokenize(path, tokenizer, control_tokens=False, notes=None, **options):
    source = Source(str(path), **{"format": "auto", "encoding": "utf-8", "columns": {}, **options})
    output = io.BytesIO()
    summary = encode_file(source, tokenizer, control_tokens, output)
    if notes is not None:
        notes += summary.notes
    sent, words = iter(array("I", output.getvalue())), []
    for count in sent:
        flags = next(sent)
        words += [next(sent) | (flags & ~runs.FIRST if i else flags) for i in range(count)]
    return as_examples(words)
