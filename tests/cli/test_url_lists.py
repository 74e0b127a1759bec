import pytest

from cli.url_lists import parse_url_list, read_url_list
from rota.domain.errors import BadInputError

A, B = "https://shop.example/café", "https://shop.example/b?size=1,2"


def urls_in(text):
    return [entry.url for entry in parse_url_list(text).entries]


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}",
        f"\n\n  {A}\t\n\n\u00a0{B} \n\n",
        f"# our pages\n{A}\n# more\n{B}\n",
        f"Our pages, March\n\nURL\n{A}\n{B}\n",
        f'"{A}"\n"{B}"\n',
        f'url,name\n{A},Kettle\n"{B}",Pot\n',
        f'Export,,\n,,\nName,Image,Address\n"Kettle,\nblue",{A}.jpg,{A}\nPot,,"{B}"\n,,\n',
        f"Name;URL;Price\nKettle;{A};1,50\nPot;{B};2,00\n",
        f"sep=;\n{A};1\n{B};2\n",
        f"Kettle\t{A}\nPot\t{B}\n",
        f'{A},Blue kettle\n"{B}",Pot\n',
        f'{A},,\n"{B}",,\n',
        f'url, name\n{A}, a\nurl, name\n"{B}", b\n',
    ],
)
def test_every_layout_gives_the_same_urls(text):
    assert urls_in(text) == [A, B]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_encoding_gives_the_same_urls(tmp_path, encoding, newline):
    (tmp_path / "urls").write_bytes(f"{A}{newline}{B}{newline}".encode(encoding))
    assert [entry.url for entry in read_url_list(tmp_path / "urls").entries] == [A, B]


def test_a_bad_line_is_kept_with_its_number_for_rejection():
    listed = parse_url_list(f"Pages\nshop.example/a\n\n{A}\nsee the other sheet\n")
    assert listed.skipped_lines == [1]
    assert [(entry.line, entry.url) for entry in listed.entries] == [
        (2, "shop.example/a"),
        (4, A),
        (5, "see the other sheet"),
    ]


def test_a_comma_that_could_be_either_is_not_guessed_at():
    with pytest.raises(BadInputError, match=r"line 1: cannot tell whether ','.*add a first line"):
        parse_url_list(f"{B}\n{B}3\n")
    assert urls_in(f"url\n{B}\n") == [B]
    assert urls_in(f"url,other\n{B}\n") == [B.removesuffix(",2")]


def test_an_unclosed_quote_does_not_swallow_the_lines_after_it():
    with pytest.raises(BadInputError, match="line 2 is not valid CSV"):
        parse_url_list(f'url,name\n{A},"Kettle\n{A}2,Pot\n{A}3,Cup\n')


@pytest.mark.parametrize(
    ("content", "cause"), [(b"Pages\n\n", "holds no URL"), (b"PK\x03\x04\x00", "not a text file")]
)
def test_a_file_with_no_list_is_refused(tmp_path, content, cause):
    (tmp_path / "urls").write_bytes(content)
    with pytest.raises(BadInputError, match=cause):
        read_url_list(tmp_path / "urls")


@pytest.mark.parametrize("title", ["Site:,https://shop.example/", "https://shop.example/"])
def test_a_title_may_hold_the_sites_address(title):
    assert urls_in(f"{title}\nImage,URL\n{A}.jpg,{A}\n") == [A]


@pytest.mark.parametrize(
    "text", [f"{A}1,{A}2,{A}3", f"{A}1 {A}2", f"{A}  200", f"{A}1,1\n{A}2,2\n{A}3"]
)
def test_a_line_with_more_than_its_url_is_never_misread(text):
    with pytest.raises(BadInputError, match="line 1"):
        parse_url_list(text)
