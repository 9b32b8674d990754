"""Options with which the real Sentry SDK sends nothing."""


def offline_options(kept):
    """Return options for `sentry_sdk.init` that put each item's JSON in the list `kept`."""
    from sentry_sdk.transport import Transport

    class Keeper(Transport):
        def capture_envelope(self, envelope):
            kept.extend(item.get_bytes().decode() for item in envelope.items)

    return {
        "dsn": "http://public@127.0.0.1:9/1",
        "transport": Keeper(),
        "spotlight": False,
        "auto_enabling_integrations": False,
        "release": "test",
    }
