"""Real transformers of a few thousand weights, built on the spot, and a tiny language for them to learn."""

import json
import random
import string
from pathlib import Path

import pytest

POLAR = {
    "negative": ["bad", "awful", "dull", "boring", "poor", "weak", "terrible", "messy"],
    "positive": ["good", "great", "fine", "lovely", "superb", "moving", "clever", "fun"],
}
SUBJECTS = ["film", "movie", "plot", "story", "cast", "acting", "music", "ending", "script", "scene"]
FILLERS = [
    "the",
    "a",
    "this",
    "that",
    "is",
    "was",
    "very",
    "quite",
    "really",
    "and",
    "it",
    "i",
    "so",
    "today",
]
MAX_LENGTH = 64

_WORDS = [*FILLERS, *SUBJECTS, *POLAR["negative"], *POLAR["positive"]]
_ROBERTA_LIKE = {"roberta", "xlm-roberta", "camembert", "mpnet"}


def reviews(n, seed=0):
    """`n` (text, label) rows; the adjectives alone tell `negative` from `positive`."""
    rng = random.Random(seed)
    rows = []
    for _ in range(n):
        label = rng.choice(list(POLAR))
        words = [
            *rng.choices(FILLERS, k=rng.randint(1, 6)),
            *rng.choices(SUBJECTS, k=rng.randint(1, 2)),
            *rng.choices(POLAR[label], k=rng.randint(1, 2)),
        ]
        rng.shuffle(words)
        rows.append((" ".join(words), label))
    return rows


def muddled_reviews(n, seed=0):
    """Three rows in ten have lost their adjectives, so a student is unsure of them and often wrong."""
    rng, polar = random.Random(f"muddled {seed}"), {*POLAR["negative"], *POLAR["positive"]}
    return [
        (" ".join(word for word in text.split() if word not in polar) if rng.random() < 0.3 else text, label)
        for text, label in reviews(n, seed)
    ]


def build_classifier(folder, family="bert", labels=("NEGATIVE", "POSITIVE"), problem_type=None, seed=0):
    """A Hugging Face folder with random weights, large enough that texts get clearly different logits."""
    import torch

    model, tokenizer = _classifier(family, labels, problem_type, seed)
    with torch.no_grad():
        for weight in model.parameters():  # biases and norms too, so that a graph that drops one is caught
            weight.add_(torch.randn_like(weight) * 0.15)
    return _save(folder, model, tokenizer)


def build_base(folder):
    """A BERT with no classifier head, as a base for `finetune`."""
    import torch
    from transformers import AutoModel

    torch.manual_seed(0)
    tokenizer = build_tokenizer("bert")
    return _save(folder, AutoModel.from_config(_config("bert", tokenizer)), tokenizer)


def build_encoder(folder, family="bert", noise=0.0):
    """A sentence encoder in the format of sentence-transformers: mean pooling, 64 wide.

    Each word has a direction of its own, and the adjectives of one polarity share another, so a linear head
    learns polarity from a few rows. `noise` moves every weight, so that a graph that drops one is caught.
    """
    import torch
    from transformers import AutoModel

    torch.manual_seed(0)
    tokenizer = build_tokenizer(family)
    model = AutoModel.from_config(_config(family, tokenizer, width=64))
    polarity, common, *own = torch.linalg.qr(torch.randn(64, 64)).Q
    with torch.no_grad():
        table = model.get_input_embeddings().weight
        for word, direction in zip(_WORDS, own, strict=False):
            sign = (word in POLAR["positive"]) - (word in POLAR["negative"])
            shared = 4 * common if word in FILLERS else 2 * sign * polarity
            ids = tokenizer(f" {word}", add_special_tokens=False).input_ids
            table[ids] = (direction + shared)[: table.shape[1]]
        table.mul_(8)
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * noise)
    folder = _save(folder, model, tokenizer)
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for at, (path, kind) in enumerate(kinds.items())
    ]
    files = {
        "modules.json": modules,
        "1_Pooling/config.json": {"word_embedding_dimension": 64, "pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": MAX_LENGTH, "do_lower_case": False},
    }
    (folder / "1_Pooling").mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="session")
def encoder_dir(tmp_path_factory):
    return build_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def teacher_dir(tmp_path_factory):
    """A tiny BERT that has learned `reviews`, with the labels NEGATIVE and POSITIVE."""
    return build_teacher(tmp_path_factory.mktemp("teacher"))


def build_teacher(folder):
    import torch

    model, tokenizer = _classifier("bert", ("NEGATIVE", "POSITIVE"), None, seed=0)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for step in range(80):
        texts, labels = zip(*reviews(32, seed=10_000 + step), strict=True)
        logits = model(**tokenizer(list(texts), padding=True, return_tensors="pt")).logits
        targets = torch.tensor([label == "positive" for label in labels]).long()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, targets, label_smoothing=0.05).backward()
        optimizer.step()
    return _save(folder, model, tokenizer)


def _classifier(family, labels, problem_type, seed):
    import torch
    from transformers import AutoModelForSequenceClassification

    torch.manual_seed(seed)
    tokenizer = build_tokenizer(family)
    config = _config(family, tokenizer)
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in enumerate(labels)}
    config.problem_type = problem_type
    return AutoModelForSequenceClassification.from_config(config).eval(), tokenizer


def _config(family, tokenizer, width=32):
    from transformers import AutoConfig

    particular = {
        "distilbert": {"hidden_dim": 64},
        "ernie": {"intermediate_size": 64, "use_task_id": True, "hidden_act": "relu"},
        "electra": {"intermediate_size": 64, "embedding_size": 16},
        "gpt2": {"bos_token_id": None, "eos_token_id": None},
    }
    return AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        hidden_size=width,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=MAX_LENGTH + 2 * (family in _ROBERTA_LIKE),
        pad_token_id=tokenizer.pad_token_id,
        **particular.get(family, {"intermediate_size": 64}),
    )


def build_tokenizer(family):
    """Neither kind states a maximum length, like many on the Hub."""
    from tokenizers import ByteLevelBPETokenizer
    from transformers import BertTokenizer, DistilBertTokenizer, RobertaTokenizer

    if family in _ROBERTA_LIKE:
        trained = ByteLevelBPETokenizer()
        specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        texts = [text for text, _ in reviews(200)]
        trained.train_from_iterator(texts, vocab_size=500, special_tokens=specials, show_progress=False)
        bpe = json.loads(trained.to_str())["model"]
        return RobertaTokenizer(vocab=bpe["vocab"], merges=[tuple(pair) for pair in bpe["merges"]])
    characters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS, *characters, *".,!?'好坏"]
    tokens = dict.fromkeys([*tokens, *(f"##{character}" for character in characters)])
    kind = DistilBertTokenizer if family in ("distilbert", "gpt2") else BertTokenizer
    return kind(vocab={token: index for index, token in enumerate(tokens)})


def _save(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)
