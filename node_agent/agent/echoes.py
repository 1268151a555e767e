"""A broker drops a forbidden message without a word, so an agent proves its rights by hearing itself."""

import secrets
from collections.abc import Iterable

from node_agent.agent.actions import Action, Conditions
from node_agent.errors import InputError
from node_agent.transport.base import Publication

TRIES = 5  # a second apart


class Echoes:
    def __init__(self, topics: Iterable[str]) -> None:
        self.unheard, self._word = set(topics), secrets.token_bytes(8)
        self._connection, self._tries, self._again_at = "", 0, 0.0

    def hear(self, publication: Publication) -> None:
        if publication.payload == self._word:
            self.unheard.discard(publication.topic)

    def calls(self, conditions: Conditions, broker: str) -> list[Action]:
        """Raises `InputError` once too many have gone unanswered."""
        if not (self.unheard and conditions.ready and conditions.now >= self._again_at):
            return []
        self._tries = self._tries + 1 if conditions.connection == self._connection else 1
        self._connection, self._again_at = conditions.connection, conditions.now + 1
        if self._tries > TRIES:
            raise InputError(
                f"broker {broker}: this user may not write and read {min(self.unheard)}; "
                "check the node id, the fleet's name and the credentials"
            )
        return [Publication(topic, self._word) for topic in self.unheard]
