"""Whether the default image exists, and whether a container that is given a chip can use it."""

from dataclasses import replace

from docker.errors import APIError

from npumatrix.doctor.first_run.bench import Bench
from npumatrix.doctor.first_run.checks.chips import can_work
from npumatrix.doctor.first_run.findings import Answer, CannotCheckError
from npumatrix.envs import docker_engine


def default_image_exists(bench: Bench) -> Answer:
    """Ask the image's registry for its tag. A local image would not do, since anyone can give one that tag."""
    if not bench.is_hardware:
        raise CannotCheckError("Only a first run on hardware asks the image's registry.")
    image = replace(bench.recipe, image="").base_image()
    client = docker_engine.connect()
    with docker_engine.explaining(f"asking the registry about {image}"):
        try:
            answer = client.images.get_registry_data(image)
        except APIError as error:
            # A registry that cannot be reached says nothing about the tag.
            if "manifest unknown" not in str(error):
                raise
            bench.note("The registry's answer", str(error))
            return Answer(False, f"The registry has no {image}.")
    bench.note("The registry's answer", f"{answer.id}\n{answer.attrs.get('Platforms')}")
    return Answer(True, f"The registry has {image}.")


def mounts_are_enough(bench: Bench) -> Answer:
    """Give real work to a container. Blame the container only if a venv can do the same work on that chip."""
    bench.require_ascend("driver to mount")
    chips = bench.free_chips()[:1]
    own = bench.recipe
    in_container = own
    if own.isolation == "venv":
        # The environment's own scripts are the host's. The image's are found in their usual place.
        in_container = replace(own, isolation="container", set_env=())

    image = in_container.base_image()
    if not bench.is_hardware:
        _require_local_image(image)
    with replace(bench, recipe=in_container).only_on(chips) as narrowed:
        if can_work(narrowed):
            return Answer(True, f"A container from {image} passed the probe, and did real work.")
    if own.isolation == "venv":
        with bench.only_on(chips) as narrowed:
            if can_work(narrowed):
                return Answer(False, f"A container from {image} failed at work that a venv did.")
    return Answer(None, "The work failed in a container, and no venv showed that the chip itself can do it.")


def _require_local_image(image: str) -> None:
    with docker_engine.explaining("listing images"):
        if not docker_engine.connect().images.list(image):
            raise CannotCheckError("The base image is not here, and only a first run on hardware pulls it.")
