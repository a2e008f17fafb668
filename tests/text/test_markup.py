import pyarrow as pa
import pytest

from sketchlake.text.markup import without_markup


@pytest.mark.parametrize(
    "text",
    [
        "if a<b and c>d then x <= y",
        "In article <1993Apr5.1@example.edu> ann <ann@example.org> writes:",
        "AT&T and R&D; see example.org/?a=1&copy=2&reg=3",
        "#include <stdio.h> and List<String> <grin> <3",
        "<a and b> p<0.05, &notaword;",
        "",
    ],
)
def test_plain_text_is_left_alone(text):
    assert without_markup(pa.array([text, "<p>other</p>"])).to_pylist() == [text, "other"]


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<p>One</p><P CLASS=x>two<br>three", "One\ntwo\nthree"),
        ("<b>W</b>ord &amp; caf&eacute; &#x4E2D;", "Word & café 中"),
        ("<html><head><title>t</title><style>p {}</style></head><body>a<script>x<y</script><!-- c --></body>", "a"),
        ("<table><tr><td>a</td><td>b</td></tr></table><ul><li>c<li>d</ul>", "a\nb\nc\nd"),
        ('<a href="x>y">link</a> 1 < 2', "link 1 < 2"),
        ("<ruby>漢<rt>かん</rt></ruby>字", "漢字"),
        ("Apple &lt;AAPL> rose&nbsp&nbsp;5%", "Apple <AAPL> rose\xa0\xa05%"),
    ],
)
def test_markup_gives_the_text_that_a_reader_sees(page, text):
    assert without_markup(pa.array(["plain", page], pa.large_string())).to_pylist() == ["plain", text]
