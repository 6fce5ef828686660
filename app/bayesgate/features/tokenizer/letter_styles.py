"""The characters that "fancy text" generators substitute for the letters a to z."""

import string
import unicodedata

import regex
from confusable_homoglyphs.confusables import confusables_data

_FIRST_REGIONAL_INDICATOR = 0x1F1E6
# Each string is one alphabet. A character that is in several keeps its first letter.
_ALPHABETS = (
    "αв¢∂єƒgнιנкℓмησρqяѕтυνωχуz",
    "αႦƈԃҽϝɠԋιʝƙʅɱɳσρϙɾʂƚυʋɯxყȥ",
    "ค๒ς๔єŦﻮђเןкɭ๓ภ๏קợгรՇยשฬאץչ",
    "ąҍçժҽƒցհìʝҟӀʍղօքզɾʂէմѵա×վՀ",
    "ǟɮƈɖɛʄɢɦɨʝӄʟʍռօքզʀֆȶʊʋաӼʏʐ",
    "ąცƈɖɛʄɠɧıʝƙƖɱŋơ℘զཞʂɬų۷ῳҳყʑ",
    "ค๖¢໓ēfງhiวkl๓ຖ໐p๑rŞtนงຟxฯຊ",
    "ᗩᗷᑕᗪEᖴGᕼIᒍKᒪᗰᑎOᑭᑫᖇᔕTᑌᐯᗯ᙭Yᘔ",
    "ᗩᗷᑢᕲᘿᖴᘜᕼᓰᒚᖽᒪᘻᘉᓍᕵᕴᖇSᖶᑘᐺᘺ᙭ᖻᗱ",
    "ᏗᏰፈᎴᏋᎦᎶᏂᎥᏠᏦᏝᎷᏁᎧᎮᎤᏒᏕᏖᏬᏉᏇጀᎩፚ",
    "ᎪbᏟᎠᎬfᎶᎻᏆᎫᏦᏞᎷNᎾᏢqᏒᏚᎢuᏙᎳxᎽᏃ",
    "₳฿₵ĐɆ₣₲ⱧłJ₭Ⱡ₥₦Ø₱QⱤ₴₮ɄV₩ӾɎⱫ",
    "卂乃匚ᗪ乇千Ꮆ卄丨ﾌҜㄥ爪几ㄖ卩Ɋ尺丂ㄒㄩᐯ山乂ㄚ乙",
    "ﾑ乃ᄃり乇ｷムんﾉﾌズﾚﾶ刀のｱゐ尺丂ｲひ√Wﾒﾘ乙",
    "ΛBᄃDΣFGΉIJKᄂMПӨPQЯƧƬЦVЩXYZ",
    "åß¢Ðê£ghïjklmñðþqr§†µvwx¥z",
    "ꍏꌃꉓꀸꍟꎇꁅꃅꀤꀭꀘ꒒ꂵꈤꂦꉣꆰꋪꌗ꓄ꀎꃴꅏꊼꌩꁴ",
    "ꋬꃳꉔ꒯ꏂꊰꍌꁝ꒐꒻ꀘ꒒ꂵꋊꄲꉣꆰꋪꇙ꓄꒤꒦ꅐꉧꌦꁴ",
    "αβcδεfghιjκlmηθρqrsτμνωχγz",
    "абcдеfgнijкlмпорqгsтцvшхуz",
    "".join(chr(_FIRST_REGIONAL_INDICATOR + offset) for offset in range(26)),
)
# A character that one of these legacy encodings has is ordinary text in some language.
_NATIONAL_ENCODINGS = (
    *("cp874", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp1258", "gb2312", "shift_jis"),
)
# The scripts whose look-alike letters and symbols Unicode's confusables supply.
_CONFUSABLE_PATTERN = regex.compile(
    r"[\p{Latin}\p{Greek}\p{Cyrillic}\p{Armenian}\p{Cherokee}\p{Lisu}\p{Coptic}"
    r"\p{Canadian_Aboriginal}\p{S}]"
)


def build_styled_letters() -> dict[str, str]:
    """Return the ASCII letter that each non-ASCII character imitates."""
    letters: dict[str, str] = {}
    for alphabet in _ALPHABETS:
        for char, letter in zip(alphabet, string.ascii_lowercase, strict=True):
            letters.setdefault(char, letter)
    for letter in string.ascii_letters:
        for confusable in confusables_data[letter]:
            if _CONFUSABLE_PATTERN.fullmatch(confusable["c"]):
                letters.setdefault(confusable["c"], letter.lower())
    return {char: letter for char, letter in letters.items() if not char.isascii()}


def is_rare_char(char: str) -> bool:
    """Return whether `char` suggests a styled alphabet, unlike the letters of major languages."""
    is_in_national_encoding = any(char.encode(name, "ignore") for name in _NATIONAL_ENCODINGS)
    return not is_in_national_encoding and not unicodedata.decomposition(char)
