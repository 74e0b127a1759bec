"""The rules of a URL's rotation.

Each rule takes a URL's state, an event, the settings and `now`, and returns the new state.
Activities and routes load the rows under a lock, call a rule and commit, so a change of rules or
settings never changes a workflow's history.
"""
