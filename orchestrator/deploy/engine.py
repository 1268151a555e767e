"""The Docker engine: reaching it, and the two images that a run needs."""

import hashlib
import io
import os
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager

import docker
from docker.errors import BuildError, DockerException, ImageNotFound

from broker.access import Files
from node_agent.errors import RunError
from orchestrator.deploy.agent_files import agent_source

BROKER_IMAGE = "eclipse-mosquitto:2.0"
#: Names an image built on the agent's, for plug-ins that need more packages.
IMAGE_VARIABLE = "CONSENSOR_AGENT_IMAGE"


@contextmanager
def asking(purpose: str) -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        log = "".join(entry.get("stream", "") for entry in error.build_log).strip().splitlines()
        raise RunError("\n".join([f"Docker could not {purpose}: {error.msg}", *log[-8:]])) from error
    except (DockerException, OSError) as error:
        raise RunError(f"Docker could not {purpose}: {error}") from error


def connect() -> docker.DockerClient:
    try:
        return docker.from_env()
    except DockerException as error:
        raise RunError(
            "--on docker: no Docker engine answers. Start one, or set DOCKER_HOST to one that you may use; "
            f"--on mqtt needs none. ({error})"
        ) from error


def broker_image(client: docker.DockerClient) -> str:
    with asking(f"fetch {BROKER_IMAGE}"):
        if not _has(client, BROKER_IMAGE):
            print(f"Fetching {BROKER_IMAGE} …", file=sys.stderr)
            client.images.pull(BROKER_IMAGE)
    return BROKER_IMAGE


def agent_image(client: docker.DockerClient) -> str:
    """Tagged by its source, so it is built once and is never older than this package."""
    if chosen := os.environ.get(IMAGE_VARIABLE):
        return chosen
    context = archive(agent_source())
    tag = f"consensor-agent:{hashlib.sha256(context).hexdigest()[:12]}"
    with asking("build the agent's image"):
        if not _has(client, tag):
            print(f"Building {tag} …", file=sys.stderr)
            client.images.build(fileobj=io.BytesIO(context), custom_context=True, tag=tag, forcerm=True)
    return tag


def archive(files: Files, owner: int = 0) -> bytes:
    """A tar file. With an `owner` other than root, only that user can read what it unpacks to."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.uid, entry.gid = len(content), owner, owner
            entry.mode = 0o600 if owner else 0o644
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _has(client: docker.DockerClient, image: str) -> bool:
    try:
        client.images.get(image)
    except ImageNotFound:
        return False
    return True
