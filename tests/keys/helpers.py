import pytest

DATA_KEY = b"a data key of thirty-two bytes.."
CONTEXT = b"vault/1"


def failure(kind, call, *args, **options):
    """The text of the error, which must be exactly `kind`, and of everything chained to it."""
    with pytest.raises(kind) as caught:
        call(*args, **options)
    assert type(caught.value) is kind
    texts, error = [], caught.value
    while error is not None:
        texts.append(f"{error} {error!r}")
        error = error.__cause__ or error.__context__
    return "\n".join(texts)


def wrap(key):
    return key.wrap(DATA_KEY, CONTEXT)


def opens(key, wrapped):
    return key.unwrap(wrapped, CONTEXT) == DATA_KEY


def set_environment(monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
