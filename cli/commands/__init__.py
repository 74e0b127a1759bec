"""The commands, a module per subject.

Every run of `rota` imports them all. So a command imports the settings, asyncio, the logs and
whatever uses those only when it runs.
"""
