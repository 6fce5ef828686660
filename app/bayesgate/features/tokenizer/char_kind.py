"""Character classes. Model files store these values, and the kernels compare them by order."""

INVISIBLE = 0
SPACE = 1
PUNCTUATION = 2
SYMBOL = 3
IDEOGRAPH = 4
# Words consist of the kinds from LATIN to COMBINING_MARK.
LATIN = 5
CYRILLIC = 6
GREEK = 7
HANGUL = 8
OTHER_LETTER = 9
DIGIT = 10
COMBINING_MARK = 11
ACCENT = 12  # Composes with the preceding letter, or is dropped.
