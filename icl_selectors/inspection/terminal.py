"""Other people's text on a terminal."""

import re

# Control characters, line separators, the marks that reverse the text after them, and halves of characters.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """One line, with whatever a terminal would act on written as its escape."""
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
