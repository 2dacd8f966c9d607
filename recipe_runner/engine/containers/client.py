"""Reaches the Docker engine, and turns its failures into errors that say what to do."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import docker
from docker.errors import APIError, DockerException
from urllib3.exceptions import HTTPError

from recipe_runner.errors import ToolError

ANSWER_SECONDS = 3
WORKING_SECONDS = 600
ENGINE_ERRORS = (DockerException, HTTPError, OSError)
"""Those of `requests` are OSErrors."""


def connect() -> docker.DockerClient:
    """The engine that DOCKER_HOST or the current context names."""
    try:
        client = docker.from_env(timeout=ANSWER_SECONDS, max_pool_size=64)
    except (*ENGINE_ERRORS, ValueError) as error:
        where = f" at {host}" if (host := os.environ.get("DOCKER_HOST")) else ""
        if "Permission denied" in str(error):
            raise ToolError(
                f"this user may not use the Docker engine{where}",
                "Join the docker group, or use --executor local.",
            ) from error
        raise ToolError(
            f"no Docker engine answers{where}", "Start Docker, or use --executor local."
        ) from error
    client.api.timeout = WORKING_SECONDS
    return client


def explain(error: Exception) -> str:
    explanation = error.explanation if isinstance(error, APIError) else None
    return " ".join(str(explanation or error).split())


@contextmanager
def trying_to(aim: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        raise ToolError(
            f"Docker could not {aim}: {explain(error)}", "Run `recipe-runner doctor`."
        ) from error
