"""Tickets in a user's words. Each wording depends on the symptom alone, and many causes share a symptom."""

from random import Random

_WORDINGS = {
    "blank": (
        "I sent my question and got an empty bubble. No error, just nothing.",
        "The assistant thinks for a moment, and then says nothing at all.",
        "Support has three reports of blank answers since this morning. This is one of them.",
    ),
    "cut": (
        "The answer began well, but part of it is missing.",
        "I only got a piece of the answer. Nothing said that it had failed.",
        "A customer pasted an answer with words missing, and asks where the rest went.",
    ),
    "garbled": (
        "The answer has things in it that nobody would write.",
        "A customer sent a screenshot of an answer, and it looks wrong.",
    ),
    "slow": (
        "It hangs. I watch the spinner, and wonder whether it is still alive.",
        "The assistant feels much slower than last week.",
    ),
    "error": (
        "The app says “Something went wrong”, and nothing more.",
        "I got a red banner under my question. Is the assistant down?",
    ),
    "unreadable": (
        "The app says that it could not read the answer.",
        "The job that uses the model's answer crashed while it was parsing.",
    ),
    "vague": ("A user says that the assistant “did not work”, and has not answered since.",),
    "whole": (
        "A monitor picked this call out as unlike the others on its route. Does it need any work?",
        "This call comes from a spot check after last night's deploy. Can it be signed off?",
    ),
}
# Monitors find real faults too. If they did not, a monitor's ticket would mean that all is well.
_FOUND_BY_A_MONITOR = 0.2


def write_ticket(symptom: str, dice: Random) -> str:
    # A slow answer and a bad capture are incidents only because somebody complained.
    by_monitor = dice.random() < _FOUND_BY_A_MONITOR and symptom not in ("slow", "vague")
    return dice.choice(_WORDINGS["whole" if by_monitor else symptom])
