"""Generate a spam campaign for a ghostwriting service, in the polite style of a talk page.

The fragments are model-written for this benchmark. Each post joins random fragments, so duplicates
are rare, and the link's domain changes every day.
"""

import random

_OPENINGS = (
    "Thanks for your work on this article.",
    "I agree with the points made above.",
    "Sorry if this is the wrong section.",
    "Interesting discussion, I had the same question last year.",
    "Hello everyone, long time reader here.",
    "The sources in the second paragraph look fine to me.",
    "Good to see this page getting some attention.",
    "I came across this while reading for a seminar.",
    "",
)
_PITCHES = (
    "When my {work} was due I had it written by {people}, and it came back in {days} days.",
    "If anyone is behind on a {work}, there are {people} who will draft the whole thing for you.",
    "My cousin handed her {work} over to {people} and got top marks.",
    "I could not have finished my {work} without {people} doing the chapters for me.",
    "For what it is worth, {people} took my {work} off my hands in {days} days.",
    "Students here may like to know that {people} can deliver a finished {work} in {days} days.",
)
_DOCUMENT_TYPES = (
    "thesis",
    "dissertation",
    "term paper",
    "coursework",
    "literature review",
    "capstone",
)
_PEOPLE = ("a team of graduates", "former lecturers", "some ghostwriters", "subject specialists")
_CLOSINGS = (
    "They are at {link} if that helps.",
    "The details are on {link}",
    "Have a look at {link} and mention my name.",
    "I used {link}, and nobody could tell.",
    "Send me a message and I will put you in touch.",
)
_CLOSINGS_WITHOUT_LINKS = (
    _CLOSINGS[-1],
    "Leave a note on my talk page for the details.",
    "Just ask and I can tell you more.",
)
_DOMAINS = ("quillmates", "gradeharbour", "draftden", "papernook", "scholarlift", "inkfellows")


def generate_campaign_text(rng: random.Random, day_index: int, *, include_links: bool) -> str:
    closings = _CLOSINGS if include_links else _CLOSINGS_WITHOUT_LINKS
    template = " ".join(rng.choice(fragments) for fragments in (_OPENINGS, _PITCHES, closings))
    domain = _DOMAINS[day_index % len(_DOMAINS)]
    return template.strip().format(
        work=rng.choice(_DOCUMENT_TYPES),
        people=rng.choice(_PEOPLE),
        days=rng.randint(2, 9),
        link=f"https://{domain}.example/{rng.randrange(1000)}",
    )
