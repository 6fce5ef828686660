"""Markup stripping: split words are joined, and hidden text is detected."""

import time

import pytest

from tests.features.lookup_helpers import has_hidden_text, look_up_post, look_up_rows

BENIGN_TEXT = "thanks for the clear guide"
HIDDEN_TEXT_TEMPLATES = [
    '<span style="display:none">{}</span>',
    "<div style='color: red; VISIBILITY : hidden'><div>a</div>{}</div>",
    '<p style="font-size:0px">{}</p>',
    '<p style="position:absolute;left:-9999px">{}</p>',
    '<b title="<" hidden>{}</b>',
    "<font color=#fff>{}</font>",
    "<style>{}</style>",
    "<script>{}",
    "<!-- {} -->",
    "<!-- {}",
    "<?x {}>",
    "<x {}>",
    "<a {}>",
    '<img alt="{}">',
    '<b class="{}"></b>',
    '<a href="{}"></a>',
    "[size=0]{}[/size]",
    '[color="{}"][/color]',
    '[](/ "{}")',
    "![{}](/)",
]


@pytest.mark.parametrize("include_hidden", [False, True])
@pytest.mark.parametrize(
    "word",
    [
        *["id**i**ot", "_i_**d**iot", "id*i*ot", "id__i__ot", "id~~i~~ot", "id`i`ot", "**idiot**"],
        *["id||i||ot", "id**i*o***t", "id[i]i[/i]ot", "id[color=red]i[/color]ot", "id[x]iot"],
        *["id</n>iot", "id<n></n>iot", "id<q>i</q>ot", "id<a>i</a>ot", "id[i]()ot"],
        *["id<font color=red>i</font>ot", '<span style="opacity: 0.5">idiot</span>'],
    ],
)
def test_markup_inside_word_is_stripped(word, include_hidden):
    assert look_up_rows(f"written by an {word}", include_hidden=include_hidden) == look_up_rows(
        "written by an idiot"
    )


@pytest.mark.parametrize(
    "word",
    [
        "id<!-- x -->iot",
        "id<span hidden>x</span>iot",
        "id<unknown>iot",
        "id[i](http://x.example)ot",
    ],
)
def test_hidden_text_inside_word_is_stripped(word):
    assert look_up_rows(f"what an {word}", include_hidden=False) == look_up_rows("what an idiot")


@pytest.mark.parametrize("template", HIDDEN_TEXT_TEMPLATES)
def test_hidden_text_is_tokenized_only_with_include_hidden(template):
    post = "what an idiot " + template.format(BENIGN_TEXT)
    assert has_hidden_text(post) and has_hidden_text(post, include_hidden=False)
    assert look_up_rows(post, include_hidden=False) == look_up_rows("what an idiot")
    assert set(look_up_rows(BENIGN_TEXT)) <= set(look_up_rows(post))


@pytest.mark.parametrize("prefix", ["<img hidden>", "<style></style>", "<!-->", "<b hidden></b>"])
def test_text_after_hidden_element_is_visible(prefix):
    assert look_up_rows(f"{prefix} what an idiot", include_hidden=False) == look_up_rows(
        "what an idiot"
    )


@pytest.mark.parametrize(
    ("post", "word"),
    [
        ("f**k this sh**", "f**k this"),
        ("snake_case_name", "snake case name"),
        ("[i mean idiot]", "idiot"),
        ("x<2 idiot 2>x", "idiot"),
        ("[1](what an idiot)", "what an idiot"),
        ("<b>idiot</b> &amp; <br>", "idiot"),
    ],
)
def test_visible_text_is_not_flagged_as_hidden(post, word):
    assert not has_hidden_text(post)
    assert set(look_up_rows(word)) <= set(look_up_rows(post, include_hidden=False))


@pytest.mark.parametrize(
    "template",
    [
        *['<img src="{}">', "<img src={} width=2>", '<a href="{}"></a>', "[img]{}[/img]"],
        *["[url={}][/url]", "[url]{}[/url]", "[]({})", "![]({})"],
    ],
)
def test_url_is_tokenized_in_every_link_syntax(template):
    post = template.format("https://zorvex.example/q.png")
    assert look_up_rows(post) == look_up_rows("https://zorvex.example/q.png")
    assert set(look_up_rows("https://zorvex.example")) <= set(
        look_up_rows(post, include_hidden=False)
    )


@pytest.mark.parametrize("include_hidden", [False, True])
@pytest.mark.parametrize(
    "fragment",
    ["<a x='<a x=\"", "<!--", "<b hidden>", "[a](", "[b ", "<a ", "*a", "_a ", "五", "la"],
)
def test_markup_stripping_takes_linear_time(fragment, include_hidden):
    look_up_post("")
    start_time = time.process_time()
    look_up_post(fragment * 100_000, include_hidden=include_hidden)
    assert time.process_time() - start_time < 1
