"""Keywords that make answers about support tickets and chats plausible. Anything else is picked by hash."""

from collections.abc import Callable, Sequence
from typing import Any

from rowmill.testing.simulator.subject import Subject

# Keyed by the labels that share the words.
_CUES = {
    "positive happy satisfied": "thanks thank great love excellent perfect happy wonderful amazing brilliant helpful",
    "negative angry frustrated": (
        "angry terrible awful unacceptable frustrated frustrating disappointed worst broken annoying useless "
        "ridiculous hate furious upset"
    ),
    "billing payment": "invoice invoices charge charged refund payment billing billed card price subscription receipt",
    "bug technical": "bug error errors crash crashes crashed broken fails failed freezes exception blank timeout",
    "account login": "account password login locked username profile reset verification permissions",
    "shipping delivery": "shipping shipped shipment delivery delivered package parcel tracking courier arrived",
    "feature_request feature": "feature suggestion suggest wish add idea roadmap option integration",
    "high urgent critical": "urgent urgently asap immediately critical outage emergency blocked production down",
    "medium": "soon today tomorrow twice again still waiting error fails failed late",
    "low": "whenever wondering curious suggestion idea minor rush someday",
    "resolved solved": "resolved solved fixed works worked sorted",
    "escalated escalate escalation": "manager supervisor escalate escalated escalating unacceptable lawyer complaint",
    "refund": "refund refunded reimburse chargeback",
    "churn cancel cancellation": "cancel cancelling canceling leaving switching competitor",
    "spam": "winner lottery prize crypto casino",
}
_WORDS = {label: frozenset(words.encode().split()) for labels, words in _CUES.items() for label in labels.split()}
_FALLBACKS = ("neutral", "other", "general", "unresolved", "open", "normal", "low")
_SENTENCE_NAMES = ("summar", "title", "headline", "subject", "description", "reason", "gist", "issue", "problem")


def chooser(options: Sequence[Any], salt: bytes) -> Callable[[Subject], Any]:
    """The option with the most keywords in the subject; failing that, the blandest one."""
    labels = {str(option).lower().replace(" ", "_").replace("-", "_"): option for option in options}
    cued = [(option, _WORDS[label]) for label, option in labels.items() if label in _WORDS]
    if not cued:
        return lambda subject: options[subject.salted_hash(salt) % len(options)]
    fallbacks = [labels[label] for label in _FALLBACKS if label in labels]

    def choose(subject: Subject) -> Any:
        words, best, most = subject.words(), None, 0
        for option, cues in cued:
            if (hits := len(cues & words)) > most:
                best, most = option, hits
        if most:
            return best
        return fallbacks[0] if fallbacks else options[subject.salted_hash(salt) % len(options)]

    return choose


def decider(name: str, salt: bytes) -> Callable[[Subject], bool]:
    """A boolean such as `is_urgent` or `wants_refund` is true if the subject has a keyword for a word of its name."""
    cues = frozenset(cue for word in name.lower().split("_") for cue in _WORDS.get(word, ()))
    if cues:
        return lambda subject: not cues.isdisjoint(subject.words())
    return lambda subject: subject.salted_hash(salt) % 2 == 1


def wants_sentence(name: str) -> bool:
    return any(part in name.lower() for part in _SENTENCE_NAMES)
