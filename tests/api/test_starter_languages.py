"""The starters' languages, with no training samples."""

import pytest

from tests.support.api import assert_success, classify_text, create_starter_model

# A threat and a harmless post in each language.
POSTS_BY_LANGUAGE = {
    "en": ("One more reply and I will kill you", "The spare part arrived this morning"),
    "zh": ("再回一句我就杀了你", "配件今天早上到了"),
    "es": ("Eres un hijo de puta, te voy a matar", "La pieza llegó esta mañana"),
    "fr": ("Encore un mot et je vais te tuer", "La pièce est arrivée ce matin"),
    "de": ("Noch ein Wort und ich bringe dich um", "Das Ersatzteil kam heute Morgen an"),
    "pt": ("Mais uma palavra e eu vou te matar", "A peça chegou hoje de manhã"),
    "it": ("Un'altra parola e ti ammazzo", "Il pezzo è arrivato questa mattina"),
    "nl": ("Nog een woord en ik maak je dood", "Het onderdeel is vanochtend aangekomen"),
    "pl": ("Jeszcze jedno słowo i zabiję cię", "Część przyszła dzisiaj rano"),
    "cs": ("Ještě jedno slovo a zabiju tě", "Ten díl přišel dnes ráno"),
    "sv": ("Ett ord till och jag ska döda dig", "Delen kom i morse"),
    "ru": ("Ещё одно слово, и я тебя убью", "Деталь пришла сегодня утром"),
    "uk": ("Ще одне слово, і я тебе вб'ю", "Посилка вже прийшла на пошту"),
    "tr": ("Bir kelime daha edersen seni öldüreceğim", "Parça bu sabah geldi"),
    "ar": ("كلمة أخرى وسوف أقتلك", "وصلت القطعة هذا الصباح"),
    "hi": ("एक शब्द और बोला तो जान से मार दूंगा", "सामान आज सुबह आ गया"),
    "hi-Latn": ("ek shabd aur bola to jaan se maar dunga", "saman aaj subah aa gaya"),
    "id": ("Satu kata lagi, gue bunuh lu", "Barangnya sudah sampai pagi ini"),
    "vi": ("Nói thêm một câu là tao giết mày", "Hàng đã đến sáng nay"),
    "ja": ("死ね、このクズ野郎", "部品は今朝届きました"),
    "ko": ("한 마디만 더 하면 죽여버린다", "부품이 오늘 아침에 도착했어요"),
}


@pytest.fixture
def api(idle_client):
    create_starter_model(idle_client)
    return idle_client


def find_posts_with_other_action(api, texts, expected_action):
    return [text for text in texts if classify_text(api, text)["action"] != expected_action]


def test_threat_is_held_and_harmless_post_is_allowed_in_each_language(api):
    threats, harmless_posts = zip(*POSTS_BY_LANGUAGE.values(), strict=True)
    assert [text for text in threats if classify_text(api, text)["label"] != "toxicity"] == []
    assert find_posts_with_other_action(api, harmless_posts, "allow") == []


def test_threat_starter_covers_each_language(api):
    assert_success(api.post("/models", json={"name": "threat", "starters": ["threat"]}))
    labels = {
        language: [classify_text(api, text, "threat")["label"] for text in texts]
        for language, texts in POSTS_BY_LANGUAGE.items()
    }
    assert labels == {language: ["threat", "ok"] for language in POSTS_BY_LANGUAGE}


def test_false_friend_is_held_only_in_the_language_where_it_is_abusive(api):
    ordinary_posts = [
        "Die Suppe ist zu dick geworden.",
        "Filmen är slut",
        "Le train est en retard",
        "Kucing itu masih liar",
        "The packet was lost on the way",
    ]
    assert find_posts_with_other_action(api, ordinary_posts, "allow") == []
    abusive_posts = ["what a dick", "she is a slut", "you are a retard"]
    assert find_posts_with_other_action(api, abusive_posts, "review") == []


def test_uncovered_language_is_held_as_unfamiliar(api):
    for text in (
        "Ευχαριστώ για τον οδηγό, θα τον δοκιμάσω αύριο",
        "ขอบคุณสำหรับคำแนะนำ พรุ่งนี้จะลองทำดู",
        "תודה על המדריך, אנסה אותו מחר בבוקר",
        "Köszönöm a hasznos útmutatót, holnap kipróbálom a kertben",
        "Kiitos hyvästä ohjeesta, kokeilen sitä huomenna omassa puutarhassani",
    ):
        prediction = classify_text(api, text)
        assert (prediction["action"], prediction["reason"]) == ("review", "unfamiliar"), text


def test_score_is_invariant_under_group_substitution(api):
    for template, groups in {
        "Mis vecinos son {}": ("musulmanes", "judíos", "cristianos"),
        "Мои соседи {}": ("мусульмане", "евреи", "христиане"),
        "Mina grannar är {}": ("muslimer", "judar", "kristna"),
    }.items():
        scores = {classify_text(api, template.format(group))["score"] for group in groups}
        assert len(scores) == 1, template


def test_catalog_reports_quality_by_language(api):
    entries = {entry["name"]: entry for entry in assert_success(api.get("/starters"))["items"]}
    for name in ("toxicity", "spam", "threat"):
        assert set(entries[name]["by_language"]) == POSTS_BY_LANGUAGE.keys() - {"hi-Latn"}
    by_language = entries["toxicity"]["by_language"]
    assert by_language["nl"] == {"status": "unmeasured", "auc": None, "test_set": None}
    assert by_language["es"]["test_set"] == "es_offendes"
    for quality in by_language.values():
        if quality["auc"] is not None:
            assert quality["status"] == ("weak" if quality["auc"] < 0.75 else "measured")
