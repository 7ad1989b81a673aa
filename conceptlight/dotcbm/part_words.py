"""Common words for the parts of things, by which a concept's name tells its part although nothing is marked."""

from collections.abc import Mapping, Sequence

from conceptlight.parts.marks import part_named_in

# A slash joins the words for one part. "Body" is missing on purpose: unless it is marked, it means the whole object.
_WORDS = """
    head face forehead crown crest cheek eye eyebrow ear nose/snout/muzzle mouth/lip tooth tongue chin beak/bill whisker
    horn antler tusk trunk mane beard neck nape throat breast chest belly/abdomen thorax back rump flank shoulder hump
    arm hand finger leg thigh knee foot/paw toe claw/talon hoof tail wing fin flipper gill shell antenna tentacle
    leaf petal flower/blossom stem/stalk bud stamen thorn branch root fruit seed cap
    wheel/tyre/tire door window windshield/windscreen roof bonnet/hood bumper grille headlight/headlamp taillight mirror
    spoiler exhaust engine propeller cockpit fuselage mast sail hull deck saddle handlebar pedal seat
    handle lid spout label blade button screen keyboard lens strap string drawer armrest backrest chimney tower dome
    sleeve collar pocket zipper/zip heel sole lace brim helmet
    nucleus nucleolus chromatin cytoplasm membrane granule vacuole
"""


def with_common_parts(marked: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """Each part with its other names. A marked part takes over the common words that mean it.

    >>> parts = with_common_parts({"bill": []})
    >>> [part_named_in(concept, parts) for concept in ("hooked beak", "white paws", "size: small")]
    ['bill', 'foot', None]
    """
    parts = dict(marked)
    for words in (entry.split("/") for entry in _WORDS.split()):
        if own := next(filter(None, (part_named_in(word, marked) for word in words)), None):
            parts[own] = [*parts[own], *(word for word in words if not part_named_in(word, marked))]
        else:
            parts[words[0]] = words[1:]
    return parts
