import pytest

import tiny
from slant.model.tokens import encode, pieces


@pytest.mark.parametrize("context", ["", "She said that "])
@pytest.mark.parametrize("text", ["a", "It isn\u2019t so.", "\u201c看护\u201d 👩", " the  end\n"])
def test_pieces_are_the_text_as_typed_and_keep_every_value(text, context):
    tokenizer = tiny.tokenizer()
    (span,) = encode(tokenizer, [text], [context])
    words, values = zip(*pieces(tokenizer, text, [1.0] * span.size, context), strict=True)
    assert "".join(words) == text
    assert all(words)
    assert sum(values) == span.size


def test_a_character_has_the_sum_of_its_bytes():
    found = pieces(tiny.tokenizer(), "a\u2019b", [1.0, 2.0, 4.0, 8.0, 16.0])
    assert found == [("a", 1), ("\u2019", 14), ("b", 16)]
