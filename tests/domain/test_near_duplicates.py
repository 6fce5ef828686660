from bayesgate.domain.near_duplicates import assign_groups


def test_variants_of_one_post_are_grouped_in_any_script():
    texts = [
        "Cheap followers at boost7.example, use code XK29F before Friday",
        "加我微信领取免费优惠券，每天都有新活动 8812",
        "CHEAP followers at boost815.example,  use code QP7ZZ before Friday!!",
        "加我微信领取免费优惠券，每天都有新活动！20031",
        "I disagree with the second paragraph of this article",
    ]
    assert assign_groups(texts) == [0, 1, 0, 1, 4]


def test_different_replies_that_quote_one_post_are_not_grouped():
    quotation = " ".join(
        f"{first}{second}{first}o{second}" for first in "bcdfghjklm" for second in "aeiuprstvwxyz"
    )
    replies = [
        "Thank you, that explains exactly why my build kept failing yesterday evening.",
        "Only a complete moron could write such garbage; leave this forum for good.",
    ]
    assert assign_groups([f"> {quotation}\n{reply}" for reply in replies]) == [0, 1]


def test_blank_and_short_texts_are_not_grouped():
    assert assign_groups(["", " ", "yes", "no", "👍", "🖕"]) == [0, 1, 2, 3, 4, 5]
