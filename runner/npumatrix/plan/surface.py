"""`[surface]`: the APIs in each version's support docs, which get a row whether or not a test is about them."""

from npumatrix.base import tools
from npumatrix.base.errors import SetupError
from npumatrix.config.models import split_location
from npumatrix.messages import planning as messages
from npumatrix.plan.scope import Scope, matching
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.sources.blueprint import Blueprint
from npumatrix.store.events import Claim, Notice
from npumatrix.support_docs import pages
from npumatrix.support_docs.pages.folders import holds_docs


class Surfaces:
    """Reads the docs once for each version, however many threads ask."""

    def __init__(self, scope: Scope, checkouts: Checkouts) -> None:
        self._scope = scope
        self._surface = scope.surface
        self._checkouts = checkouts
        self._once = tools.Once()

    @property
    def sources(self) -> list[str]:
        return [split_location(self._surface.docs)[0]] if self._surface else []

    def claims(self, env: str) -> dict[str, Claim]:
        """Return the documented APIs of an environment. If the docs cannot be read, the tests still run."""
        try:
            return self._read(env)
        except (SetupError, OSError):
            return {}

    def for_journal(self) -> tuple[dict[str, dict[str, Claim]], list[Notice]]:
        """Return the rows of each environment, and say why one has none."""
        rows: dict[str, dict[str, Claim]] = {}
        notices = []
        for env in self._scope.envs if self._surface else ():
            try:
                claims = self._read(env)
            except (SetupError, OSError) as error:
                notices.append(Notice.of(messages.NO_SURFACE(cause=error), env, problem=True))
                continue
            if claims:
                wanted = matching(list(claims), self._scope.selection.apis or ("*",))
                rows[env] = {api: claims[api] for api in wanted}
            elif version := self._scope.config.env[env].torch:
                notices.append(Notice.of(messages.NO_DOCS_FOR_VERSION(version=version), env))
        return rows, notices

    def _read(self, env: str) -> dict[str, Claim]:
        config = self._scope.config
        version = config.env[env].torch
        if not self._surface or not version:
            return {}
        location = config.fill(self._surface.docs, env)
        source, path = split_location(location)
        blueprint = Blueprint(self._checkouts.pin(source, env, self._surface.ref))
        folder = self._checkouts.tree(self._checkouts.with_submodules(blueprint, [path])).root / path
        if not holds_docs(folder):
            raise SetupError(messages.NO_DOCS(location=location))
        return self._once((folder, version), lambda: pages.claims(folder, version))
