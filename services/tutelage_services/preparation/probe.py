"""The texts of the parity check. They are model-written, and need no labels: the original gives those.

They are few, since every first start runs them, and varied: lukewarm ones show a rounding error best.
"""

from collections.abc import Sequence

TEXTS = (
    "",
    "wonderful",
    "not really",
    "a waste of an evening",
    "It is what it is.",
    "Slow at first, then hard to put down.",
    "The cast tries hard, but the script gives them nothing to do.",
    "I can't say I loved it, and I can't say I was bored.",
    "A warm, funny and quietly wise picture about growing old.",
    "the battery died after two days and nobody answers the phone",
    "Arrived on time. Does the job.",
    "The room was small but spotless, and breakfast ran until eleven.",
    "Why was I charged twice for the same transfer?",
    "How do I change the PIN on my new card?",
    "Please cancel order #48213 and refund $129.99 to my account.",
    "Who designed the first bridge across this river?",
    "What is the boiling point of water at 3,000 metres?",
    "Shares fell 4% on Tuesday after the company cut its forecast.",
    "The home side equalised in the last minute of extra time.",
    "Thank you so much, this made my day!!! 😀",
    "ugh... worst. update. EVER.",
    "The patient reports a mild headache and no fever.",
    "Error 502 at https://example.com/login since this morning",
    "房间很干净，服务也周到，下次还会再来。",
    "物流太慢了，包装也破了，很失望。",
    "价格还行，质量一般。",
    "这本书前半部分不错，后面有点拖沓。",
    "Das Essen war kalt, aber die Bedienung überaus freundlich.",
    "Un film sans surprise, que l'on oublie aussitôt.",
    "La entrega llegó tarde y faltaba una pieza.",
    "Отличный телефон за свои деньги.",
    "思ったより使いやすかったです。",
)
_FIRSTS, _SECONDS = zip(
    ("A woman is slicing bread in a kitchen.", "Someone is preparing food."),
    ("Two dogs run along the beach.", "No animal is outdoors."),
    ("how long do eggs keep", "Fresh eggs keep for about a month in a fridge."),
    ("A boy plays the violin.", "The boy is late for school."),
    strict=True,
)
# Every check reaches the first length. None passes the second, since the original runs on the CPU.
USUAL_LENGTH, GREATEST_LENGTH = 512, 8192


def long_text(tokens: int) -> str:
    """Of at least that many tokens in any tokenizer."""
    return " ".join(TEXTS * 3 * -(-tokens // USUAL_LENGTH))


_LONG = long_text(USUAL_LENGTH)

# Texts, their pairs, and the length to cut them to.
CALLS: tuple[tuple[Sequence[str], Sequence[str] | None, int], ...] = (
    ((*TEXTS, _LONG), None, USUAL_LENGTH),  # the long one reaches the last positions and the largest sums
    (_FIRSTS[1:], _SECONDS[1:], USUAL_LENGTH),
    # Equally long, with different numbers of separators, which some heads cannot take in one batch.
    (_FIRSTS[:1], _SECONDS[:1], 14),
    ((_LONG,), None, 14),
)
