"""Every word that is put to a model. Names and captions are filled in once, and on one line."""

from collections.abc import Mapping, Sequence

from conceptlight.concept_sets.replies import one_line

TEMPLATES = {
    "objects": "Name the physical things that this caption mentions, each in the singular on a line that starts "
    'with "- ". If there are none, write "- none".\nCaption: "{subject}"',
    "concepts": 'Which visible features help to recognise "{subject}" in a photo? List up to {count}, each a few words '
    'on a line that starts with "- ". Name a part with its colour, shape or texture.',
    # The question of the DOT-CBM supplement, section C, step 6.
    "class": 'Please just answer "yes" or "no". Does the {subject} usually have the visual attribute "{concept}"?',
    "class_batch": "Does the {subject} usually have each of these visual attributes?\n{concepts}\n"
    'Give one line for each, with its number and then just "yes" or "no".',
    "caption": 'Reply "yes" or "no". A photo has the caption "{subject}". Is "{concept}" likely to be seen in it?',
    "caption_batch": 'A photo has the caption "{subject}". Is each of these likely to be seen in it?\n{concepts}\n'
    'Give one line for each, with its number and then just "yes" or "no".',
    "kind": 'What kind of thing are all of these: "{subject}"? Give one noun in the singular, on a line that starts '
    'with "- ".',
    "parts": 'Which parts of "{subject}" can be seen in most photos of one? List up to {count} that do not overlap, '
    'the largest first, each one noun in the singular on a line that starts with "- ".',
    "list_again": '\nWrite the list alone, and start each line with "- ".',
    "yes_or_no_again": "\nReply with a single word: yes or no.",
    "batch_again": '\nWrite the numbered lines alone, in the form "1. yes" or "1. no".',
}

CAPTION_EXAMPLES = {
    "two children push a wheelbarrow past the old barn": ["child", "wheelbarrow", "barn"],
    "best wishes for the coming year": ["none"],
}

CONCEPT_EXAMPLES = {
    "red fox": ["rust-coloured fur", "pointed ears", "bushy tail", "white throat", "black legs", "narrow muzzle"],
    "tractor": ["large rear wheels", "deep tyre tread", "upright exhaust pipe", "glass cabin", "narrow bonnet"],
    "sunflower": ["yellow petals", "dark round centre", "thick green stem", "heart-shaped leaves"],
}

KIND_EXAMPLES = {
    "Labrador, Beagle, Dalmatian, Pug": ["dog"],
    "Fender Stratocaster, Gibson Les Paul, Martin D-28": ["guitar"],
}

PART_EXAMPLES = {
    "dog": ["back", "chest", "leg", "tail", "forehead", "ear", "muzzle", "paw"],
    "teapot": ["body", "lid", "handle", "spout", "base", "knob"],
}


def list_chat(template: str, subject: str, examples: Mapping[str, Sequence[str]], count: int) -> tuple[str, ...]:
    """The examples come first, as turns that the model seems to have answered itself."""

    def question(about: str) -> str:
        return TEMPLATES[template].format(subject=_inline(about), count=count)

    turns = []
    for about, items in examples.items():
        turns += [question(about), "\n".join(f"- {one_line(item)}" for item in items[:count])]
    return (*turns, question(subject))


def single_question(template: str, subject: str, concept: str) -> str:
    return TEMPLATES[template].format(subject=_inline(subject), concept=_inline(concept))


def batch_question(template: str, subject: str, concepts: Sequence[str]) -> str:
    listed = "\n".join(f'{number}. "{_inline(concept)}"' for number, concept in enumerate(concepts, start=1))
    return TEMPLATES[f"{template}_batch"].format(subject=_inline(subject), concepts=listed)


def _inline(text: str) -> str:
    """So that it cannot end the quotation in which it stands."""
    return one_line(text).replace('"', "'")
