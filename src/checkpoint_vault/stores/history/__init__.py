"""History providers: the public wrapper, and the `Store` that it saves through."""
