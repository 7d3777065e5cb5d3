from tests.agent.conftest import job, new_job  # noqa: F401
