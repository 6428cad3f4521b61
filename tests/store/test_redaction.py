"""Only text is handled here: nothing makes a request."""

import pytest

import tokenloom as tl
from tokenloom.core import redaction
from tokenloom.io import remote
from tokenloom.io.urls import strip_credentials


@pytest.fixture(autouse=True)
def forget_secrets():
    yield
    redaction.SECRETS.clear()


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://me:secret@127.0.0.1/a?sig=secret", "https://127.0.0.1/a"),
        ("https://secret@127.0.0.1/a", "https://127.0.0.1/a"),
        ("http://me:s?c@ret@127.0.0.1:1/a", "http://127.0.0.1:1/a"),
        ("s3://key:12/secret@bucket/a", "s3://bucket/a"),
        ("s3://key:sec@ret@bucket/a", "s3://bucket/a"),
        ("http://127.0.0.1:1/a@b", "http://127.0.0.1:1/a@b"),
        ("s3://bucket/a@b?.txt", "s3://bucket/a@b?.txt"),
    ],
)
def test_urls_and_messages_lose_the_same_credentials(given, shown):
    assert str(tl.Error(f"{given}: ask me@home.")) == f"{shown}: ask me@home."
    assert strip_credentials(given) == shown


def test_a_common_word_in_a_url_is_not_masked_in_our_own_messages():
    strip_credentials("https://data:secret@127.0.0.1/a?export=download")
    assert str(tl.Error("data/a: the download failed")) == "data/a: the download failed"


@pytest.mark.parametrize("quote", ["key is hunter2hunter2", "http://me:unknown-unknown@127.0.0.1"])
def test_a_librarys_message_is_redacted_before_it_is_truncated(quote):
    url = strip_credentials("http://me:hunter2hunter2@127.0.0.1/a")

    def attempt():
        raise ValueError("-" * 285 + f" {quote}")

    with pytest.raises(tl.Error) as caught:
        remote.retrying(url, "read", attempt)
    assert "hunt" not in str(caught.value) and "unk" not in str(caught.value)
