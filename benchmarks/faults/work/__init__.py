"""The kinds of work that go on beside the calls. Each has a model of what the gateway has acknowledged."""
