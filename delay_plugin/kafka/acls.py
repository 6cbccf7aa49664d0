"""The least rights that each role needs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from confluent_kafka import KafkaError, admin

from delay_plugin.errors import SetupError
from delay_plugin.kafka.clients import Admin
from delay_plugin.kafka.definitions import definitions
from delay_plugin.kafka.describe import answer
from delay_plugin.settings import Cluster

_RESOURCES = {
    "topic": admin.ResourceType.TOPIC,
    "group": admin.ResourceType.GROUP,
    "transactional-id": admin.ResourceType.TRANSACTIONAL_ID,
}
_NAME_OR_PREFIX = re.compile(r"([A-Za-z0-9._-]*)(\*?)")


@dataclass(frozen=True)
class Grant:
    """Resources and operations are spelled as kafka-acls.sh spells them."""

    resource: str
    name: str
    operations: Sequence[str]
    prefixed: bool = False


def grants(cluster: Cluster, role: str, targets: Sequence[str] = ()) -> Iterator[Grant]:
    """What a "worker", an "operator" or a "producer" needs, once the topics exist."""
    for topic, definition in definitions(cluster.name).items():
        if role in definition.rights:
            yield Grant("topic", topic, definition.rights[role])
    if role == "producer":
        return
    yield Grant("transactional-id", f"{cluster.name}-", ["Write"], prefixed=True)
    if role == "worker":
        yield Grant("group", cluster.group, ["Read"])
        yield from map(_target_grant, targets)
    else:
        yield Grant("group", cluster.group, ["Describe"])
        yield Grant("group", f"{cluster.group}-redrive", ["Read"])


def _target_grant(glob: str) -> Grant:
    if not (match := _NAME_OR_PREFIX.fullmatch(glob)):
        raise SetupError(
            f"An ACL cannot express --allow-target {glob!r}. Kafka takes a name, or a prefix such as 'orders-*'."
        )
    name, star = match.groups()
    # To Kafka the literal name "*" means every topic.
    return Grant("topic", name or "*", ["Write", "DescribeConfigs"], prefixed=bool(name and star))


def create_acls(client: Admin, principal: str, granted: Sequence[Grant]) -> None:
    bindings = [
        admin.AclBinding(
            _RESOURCES[grant.resource],
            grant.name,
            admin.ResourcePatternType.PREFIXED if grant.prefixed else admin.ResourcePatternType.LITERAL,
            principal,
            "*",
            admin.AclOperation[operation.replace("Configs", "_Configs").upper()],
            admin.AclPermissionType.ALLOW,
        )
        for grant in granted
        for operation in grant.operations
    ]
    # The client refuses a list with repeats.
    for future in client.create_acls(list(dict.fromkeys(bindings)), request_timeout=10).values():
        if isinstance(error := answer(client, future), KafkaError):
            raise SetupError(
                f"Kafka refused to create ACLs for {principal}: {error.str().rstrip('.')}. "
                "The cluster needs an authorizer, and this Kafka user needs Alter on the cluster."
            )
