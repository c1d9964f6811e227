"""Having a model work on tasks, judging its work, and writing new tasks. This package is only a client of the gateway.

`agent` does a task through `conversation`s with a `model`, and its `journal` stores each step so that it can resume.
`evaluation` runs the tasks of a `pool` and applies their `checks`. `synthesis` adds to a pool: it follows `strategies`
to have `drafts` written, and keeps those that pass its tests.
"""
