from tests.scheduling.conftest import drop, inbox, member, receiver, scheduler  # noqa: F401
